"""A quantized source's int8 weights give the right numbers in onnxruntime, on a CPU without VNNI too."""

import numpy as np
import onnx
import pytest

from modelbuild.graph import QuantParams
from modelbuild.runtime.session import Session
from modelbuild.targets.onnx.target import TARGET
from tests.support.graphs import graph_of


def emitted(frontend):
    def body(g, x):
        params = QuantParams(np.full(8, 1 / 127, np.float32), np.zeros(8, np.int8), axis=0)
        filters = g.constant(params.dequantize(np.full((8, 16, 1, 1), 127, np.int8)), quant_params=params)
        sums = g.Conv(g.FakeQuantize(x, scale=1 / 255, zero_point=0), filters, np.zeros(8))
        return g.FakeQuantize(sums, scale=0.125, zero_point=0)

    graph = graph_of(body, x=(1, 16, 4, 4))
    graph.metadata.frontend = frontend
    return b"".join(TARGET.emit(graph, TARGET.spec.configure({})).files[0])


@pytest.mark.parametrize(("frontend", "element"), [("tflite", onnx.TensorProto.UINT8), ("onnx", onnx.TensorProto.INT8)])
def test_weights_become_unsigned_unless_onnxruntime_ran_them_before(frontend, element):
    stored = onnx.load_from_string(emitted(frontend)).graph.initializer
    assert [tensor.data_type for tensor in stored if len(tensor.dims) == 4] == [element]


def test_the_largest_products_do_not_saturate():
    result = Session(emitted("tflite"), optimized=True).run({"x": np.ones((1, 16, 4, 4), np.float32)})["y"]
    assert np.unique(result).tolist() == [16]
