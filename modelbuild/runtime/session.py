"""An onnxruntime session that is quiet, repeatable, and fails with a `ModelError`."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array, Arrays
from modelbuild.base.errors import ModelError, listing
from modelbuild.base.frozen import frozen
from modelbuild.runtime.program import TensorInfo

_FATAL_ONLY = 4
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_ELEMENTS = {"float": "float32", "double": "float64"}
# The status code, the model's path, and the place in onnxruntime's own source.
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .* failed:|\S+\.(cc|h):\d+ (.*?\)( const)? )?"
)


def description() -> str:
    import onnxruntime

    return f"onnxruntime {onnxruntime.__version__}"


def plain_message(error: str) -> str:
    """Returns the text of an error from onnxruntime on one line, without its internals."""
    return " ".join(_NOISE.sub("", error).split())


@frozen
class _BytesPath:
    """A path that need not be UTF-8. onnxruntime refuses such a `str`, and takes plain bytes for the model itself."""

    path: bytes

    def __fspath__(self) -> bytes:
        return self.path


class Session:
    """Runs a model's file, or its bytes, whose external data then lies in `folder`.

    With an `arena`, the session keeps the memory of one run for the next.
    """

    def __init__(
        self, model: Path | bytes, *, optimized: bool = False, folder: Path | None = None, arena: bool = True
    ) -> None:
        import onnxruntime

        self.description = description()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = 1  # the build is parallel already, and sums must not vary with the cores
        options.enable_cpu_mem_arena = arena
        if not optimized:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if folder:
            options.add_session_config_entry(_DATA_FOLDER, os.fsencode(folder))
        source = model if isinstance(model, bytes) else _BytesPath(os.fsencode(model))
        with _explained("load"):
            self._session = onnxruntime.InferenceSession(
                source, options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
        self.inputs = [_tensor(port) for port in self._session.get_inputs()]
        self.outputs = [_tensor(port) for port in self._session.get_outputs()]

    def run(self, feeds: Mapping[str, Array], weights: Mapping[str, Array] = {}) -> Arrays:
        """Returns every output. `feeds` are cast to the declared types, and `weights` are inputs passed as they are."""
        cast = cast_feeds(feeds, [port for port in self.inputs if port.name not in weights]) | dict(weights)
        with _explained("run"):
            results = self._session.run(None, cast)
        return {port.name: np.asarray(result) for port, result in zip(self.outputs, results, strict=True)}


def cast_feeds(feeds: Mapping[str, Array], inputs: Sequence[TensorInfo]) -> Arrays:
    """Returns a value for each input, in the type that it declares."""
    elements = {port.name: port.dtype for port in inputs}
    if set(feeds) != set(elements):
        raise ModelError(f"the inputs are {listing(elements)}, but {listing(feeds) or 'none'} were given")
    with _explained("run"):
        return {name: np.require(value, elements[name], ["C", "A"]) for name, value in feeds.items()}


def _tensor(port: Any) -> TensorInfo:
    element = port.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple(size if isinstance(size, int) else -1 for size in port.shape)
    return TensorInfo(port.name, shape, _ELEMENTS.get(element, element))


@contextmanager
def _explained(verb: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's errors have no base class of their own
        raise ModelError(f"onnxruntime cannot {verb} it: {plain_message(str(error))}") from None
