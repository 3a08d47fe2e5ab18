"""Emitting a graph for LiteRT in this process, and running it there."""

import numpy as np
import pytest

from modelbuild.formats.tflite import reading
from modelbuild.graph import QuantParams
from modelbuild.lowering.onnx_rules import legalize_for_onnxruntime
from modelbuild.runtime.litert_session import LiteRtSession
from modelbuild.targets.litert.loader import LOADER
from modelbuild.targets.litert.spec import Options
from modelbuild.targets.litert.target import DEFAULT_SIGNATURE, TARGET
from tests.support.graphs import run_graph, weights

Interpreter = pytest.importorskip("ai_edge_litert.interpreter").Interpreter

CPU, GPU = Options(), Options(runtime="gpu")


class Built:
    """An artifact in a folder. Making it asserts that it has no hazard."""

    def __init__(self, graph, folder, options=CPU):
        self.model = TARGET.artifact(graph, options)
        self.path = folder / "model.tflite"
        self.path.write_bytes(b"".join(self.model.files[0]))
        (self.subgraph,) = reading.read(self.path.read_bytes()).subgraphs
        self.operators = [operator.name for operator in self.subgraph.operators]
        assert LOADER.hazards(self.path, options) == []

    def fed(self, feeds):
        return {port.artifact_name: port.to_artifact(feeds[port.name]) for port in self.model.inputs}

    def run(self, feeds, runner=None, **session):
        """Returns the outputs under the source's names and layouts."""
        raw = (runner or LiteRtSession(self.path, DEFAULT_SIGNATURE, **session).run)(self.fed(feeds))
        return {port.name: port.to_source(raw[port.artifact_name]) for port in self.model.outputs}

    def types_of(self, name):
        """Returns the result's type for each operator of this name."""
        return [self.subgraph.tensors[op.outputs[0]].type for op in self.subgraph.operators if op.name == name]

    @property
    def left_to_builtin_kernels(self):
        """The tensors that XNNPACK's parts of the graph hand to other kernels, or that only those compute."""
        interpreter = Interpreter(str(self.path))
        interpreter.allocate_tensors()
        parts = [op for op in interpreter._get_ops_details() if op["op_name"] == "DELEGATE"]
        made = {*self.subgraph.inputs, *self.subgraph.outputs}
        met = {int(index) for part in parts for index in (*part["inputs"], *part["outputs"])}
        computed = {index for operator in self.subgraph.operators for index in operator.outputs}
        return ((met & computed) - made) | (set(self.subgraph.outputs) - met)


def in_onnxruntime(graph, feeds):
    return run_graph(legalize_for_onnxruntime(graph, 20), feeds)


def quantized_weights(g, *dims, axis=0, zero_point=0, element="int8"):
    """A constant on a grid, with a scale for each index along `axis`, or one scale if that is None."""
    scale = np.float32(0.01) if axis is None else np.linspace(0.01, 0.02, dims[axis], dtype=np.float32)
    params = QuantParams(np.asarray(scale), np.full(scale.shape, zero_point, element), axis)
    floats = weights(*dims) / 3 if zero_point == 0 else weights(*dims)
    return g.constant(params.fake_quantize(floats.clip(-1.2, 1.2) if zero_point == 0 else floats), quant_params=params)
