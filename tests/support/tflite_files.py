"""Writing small .tflite files, and holding what the frontend reads from them to what LiteRT computes."""

from dataclasses import replace

import numpy as np
import pytest

from modelbuild.formats.tflite.model import Model, Operator, Quantization, Subgraph, Tensor
from modelbuild.formats.tflite.writing import write
from tests.support.graphs import assert_close, feeds_for, run_graph
from tests.support.sources import read


def scales(scale, zero_point=0, axis=0):
    scale = np.atleast_1d(np.float32(scale))
    return Quantization(scale, np.full(scale.shape, zero_point, np.int64), axis)


def fed(*dims, type="FLOAT32", **fields):
    """An input, or with `Net.op(gives=...)` a result."""
    return Tensor("", tuple(abs(size) for size in dims), type, shape_signature=dims * (-1 in dims), **fields)


def variable(*dims):
    return fed(*dims, is_variable=True)


def held(array, quantization=None):
    """A constant. Python's numbers become 32 bits wide."""
    if not isinstance(array, np.ndarray | np.generic):
        array = np.asarray(array)
        array = array.astype({"i": np.int32, "f": np.float32, "b": bool}[array.dtype.kind])
    return Tensor("", array.shape, array.dtype.name.upper(), np.asarray(array), quantization)


class Index(int):
    """A tensor that is already in a Net."""


class Net:
    """A subgraph. Each tensor with no data is an input, unless it is a variable or an operator makes it."""

    def __init__(self):
        self.subgraph = Subgraph([], [], [], [])

    def add(self, operand, is_result=False):
        if operand is None or isinstance(operand, Index):
            return -1 if operand is None else operand
        tensor, index = operand if isinstance(operand, Tensor) else held(operand), len(self.subgraph.tensors)
        self.subgraph.tensors.append(replace(tensor, name=tensor.name or f"t{index}"))
        if not is_result and tensor.data is None and not tensor.is_variable:
            self.subgraph.inputs.append(index)
        return Index(index)

    def op(self, name, /, *operands, gives=None, custom=None, version=1, **options):
        """Adds an operator. `gives` lists its results, whose shapes LiteRT works out; the default is one float."""
        inputs = [self.add(operand) for operand in operands]
        outputs = [self.add(result, is_result=True) for result in ([fed(1)] if gives is None else gives)]
        kind = (name, "", b"") if custom is None else ("CUSTOM", name, bytes(custom))
        self.subgraph.operators.append(Operator(kind[0], inputs, outputs, options, version, *kind[1:]))
        self.subgraph.outputs = outputs
        return outputs[0] if len(outputs) == 1 else outputs

    def giving(self, *outputs):
        self.subgraph.outputs = outputs
        return self


def saved(folder, *nets, signatures=()):
    path = folder / f"model{len(list(folder.glob('*.tflite')))}.tflite"
    path.write_bytes(b"".join(write(Model([net.subgraph for net in nets], list(signatures)))))
    return path


def one_operator(folder, name, /, *operands, **options):
    (net := Net()).op(name, *operands, **options)
    return saved(folder, net)


def litert(path, xnnpack=False):
    """Returns a function that runs a file as it is, with nothing of the frontend's reference. State carries over."""
    runtime = pytest.importorskip("ai_edge_litert.interpreter")
    kernels = runtime.OpResolverType.BUILTIN if xnnpack else runtime.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = runtime.Interpreter(str(path), experimental_op_resolver_type=kernels)

    def run(feeds):
        for port in (inputs := interpreter.get_input_details()):
            interpreter.resize_tensor_input(port["index"], feeds[port["name"]].shape)
        interpreter.allocate_tensors()
        for port in inputs:
            array, (scale, zero_point) = feeds[port["name"]], port["quantization"]
            if scale:
                bounds = np.iinfo(port["dtype"])
                array = np.clip(np.rint(array / scale) + zero_point, bounds.min, bounds.max)
            interpreter.set_tensor(port["index"], array.astype(port["dtype"]))
        interpreter.invoke()
        results = {}
        for port in interpreter.get_output_details():
            array, (scale, zero_point) = interpreter.get_tensor(port["index"]), port["quantization"]
            results[port["name"]] = (array.astype(np.float32) - zero_point) * scale if scale else array
        return results

    return run


def assert_as_litert(path, tolerance=1e-5, feeds=None, xnnpack=False, **options):
    """The frontend's graph computes what LiteRT computes from the file itself. Returns the graph."""
    graph = read(path, **options)
    feeds = feeds_for(graph, batch=3) | (feeds or {})
    assert_close(run_graph(graph, feeds), litert(path, xnnpack)(feeds), tolerance)
    return graph
