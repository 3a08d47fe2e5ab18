"""Expected outputs from LiteRT's own kernels, running the operators of the user's file."""

from collections.abc import Iterator
from contextlib import contextmanager

from modelbuild.base.arrays import Array, Arrays
from modelbuild.base.errors import ModelError, import_failure, require
from modelbuild.base.isolated import Crashed, Isolated
from modelbuild.formats.tflite.model import NUMPY_TYPES
from modelbuild.formats.tflite.writing import write
from modelbuild.frontends.source import Subgraph, stand_in
from modelbuild.frontends.tflite.interpreter import Interpreter
from modelbuild.frontends.tflite.network import load
from modelbuild.frontends.tflite.runnable import runnable
from modelbuild.frontends.tflite.tensors import is_quantized, params

_ONLY_IN_XNNPACK = ("Convolution2DTransposeBias", "MaxPoolingWithArgmax2D", "MaxUnpooling2D")


class Reference:
    """Runs the part of a model between some of its tensors. A quantized tensor is exchanged as real numbers."""

    def __init__(self, subgraph: Subgraph) -> None:
        (source,), inputs, outputs, _, signature = subgraph
        network = load(source, signature)
        missing = [name for name in (*inputs, *outputs) if name not in network.indices]
        require(not missing, f"LiteRT finds no tensor {missing[:1]} in it.")
        self._feeds, self._fetches = ({name: network.indices[name] for name in names} for names in (inputs, outputs))
        self._tensors = tensors = network.main.tensors
        self._in_place = {after: before for before, after, _ in network.states if tensors[before].is_variable}
        with _reported("load"):
            model, was_hybrid = runnable(network, self._feeds.values(), self._fetches.values(), self._in_place)
            main = model.subgraphs[0]
            # XNNPACK rounds otherwise than the built-in kernels do, so it runs only where it must.
            xnnpack = any(operator.custom_code in _ONLY_IN_XNNPACK for operator in main.operators)
            self._interpreter = Isolated(Interpreter)
            version = self._interpreter.call("load", b"".join(write(model)), xnnpack)
        unfed = set(main.inputs).difference(self._feeds.values())
        self._fixed = {index: self._stored(index, stand_in(tensors[index].shape)) for index in unfed}
        self.description = f"LiteRT {version}" + ", with its weights dequantized" * was_hybrid

    def run(self, feeds: Arrays) -> Arrays:
        fed = {self._feeds[name]: self._stored(self._feeds[name], array) for name, array in feeds.items()}
        fetches = [self._in_place.get(index, index) for index in self._fetches.values()]
        with _reported("run"):
            results = self._interpreter.call("run", self._fixed | fed, fetches)
        return {
            name: self._real(index, array) for name, index, array in zip(self._fetches, fetches, results, strict=True)
        }

    def _stored(self, index: int, array: Array) -> Array:
        tensor = self._tensors[index]
        require(tensor.type in NUMPY_TYPES, f"LiteRT cannot be fed a tensor of type {tensor.type}.")
        return params(tensor).quantize(array) if is_quantized(tensor) else array.astype(NUMPY_TYPES[tensor.type])

    def _real(self, index: int, array: Array) -> Array:
        tensor = self._tensors[index]
        return params(tensor).dequantize(array) if is_quantized(tensor) else array.real


@contextmanager
def _reported(verb: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise import_failure(error, "ai_edge_litert", "litert", "Running a .tflite model") from None
    except Crashed as crash:
        if crash.status == -9:  # killed, as when memory runs out. That says nothing about the model.
            raise MemoryError from None
        raise ModelError(f"LiteRT cannot {verb} it: its process ended ({crash}).") from None
    except (LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(f"LiteRT cannot {verb} it: {str(error)[:400]}") from None
