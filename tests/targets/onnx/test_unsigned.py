"""A quantized source's int8 weights give the right numbers in onnxruntime, on a CPU without VNNI too."""

import numpy as np
import onnx
import pytest
from onnx import helper

from modelbuild.fusion.passes import fuse
from modelbuild.graph import QuantParams
from modelbuild.runtime.session import Session
from modelbuild.targets.onnx.target import TARGET
from tests.support.checking import source
from tests.support.graphs import assert_close, graph_of
from tests.support.sources import read

DYNAMIC_PRODUCT = """q, step, origin = DynamicQuantizeLinear(x) sums = MatMulInteger(q, w, origin)
    floats = Cast<to=1>(sums) both = Mul(step, scale) y = Mul(floats, both)"""


def emitted(graph):
    return b"".join(TARGET.emit(graph, TARGET.spec.configure({})).files[0])


def qdq_layer(code):
    def body(g, x):
        params = QuantParams(np.full(8, 1 / code, np.float32), np.zeros(8, np.int8), axis=0)
        filters = g.constant(params.dequantize(np.full((8, 16, 1, 1), code, np.int8)), quant_params=params)
        sums = g.Conv(g.FakeQuantize(x, scale=1 / 255, zero_point=0), filters, np.zeros(8))
        return g.FakeQuantize(sums, scale=0.125, zero_point=0)

    return graph_of(body, x=(1, 16, 4, 4))


def stored_types(content):
    weights = [tensor for tensor in onnx.load_from_string(content).graph.initializer if len(tensor.raw_data) >= 128]
    return [helper.tensor_dtype_to_np_dtype(tensor.data_type).name for tensor in weights if len(tensor.dims) > 1]


@pytest.mark.parametrize(("code", "element"), [(127, "uint8"), (65, "uint8"), (64, "int8")])
def test_a_qdq_layer_is_unsigned_if_its_largest_products_would_saturate(code, element):
    content = emitted(qdq_layer(code))
    assert stored_types(content) == [element]
    result = Session(content, optimized=True).run({"x": np.ones((1, 16, 4, 4), np.float32)})["y"]
    assert np.unique(result).tolist() == [16]


@pytest.mark.parametrize(("code", "element"), [(127, "uint8"), (-128, "uint8"), (-64, "int8")])
def test_so_is_a_dynamically_quantized_product(tmp_path, code, element):
    text = f"(float[1,64] x) => (float[1,128] y) {{ {DYNAMIC_PRODUCT} }}"
    weights = np.full((64, 128), code, np.int8)
    content = emitted(fuse(read(source(tmp_path / "m.onnx", text, w=weights, scale=np.float32(0.5)))))
    assert stored_types(content) == [element]
    assert b"MatMulInteger" in content
    result = Session(content, optimized=True).run({"x": np.full((1, 64), 255, np.float32)})["y"]
    assert np.unique(result).tolist() == [64 * 255 * code / 2]


@pytest.mark.parametrize(
    "lookup",
    [
        "rows = Gather(table, ids) x = DequantizeLinear(rows, scale)",
        "wide = DequantizeLinear(table, scale) x = Gather(wide, ids)",
    ],
)
def test_a_table_that_is_tied_to_such_a_product_is_still_stored_once(tmp_path, lookup):
    text = f"(int64[1] ids) => (float[1,128] y, float[1,64] x) {{ {lookup} w = Transpose(table) {DYNAMIC_PRODUCT} }}"
    table = np.random.default_rng(0).integers(-128, 128, (128, 64), np.int8)
    content = emitted(fuse(read(source(tmp_path / "m.onnx", text, table=table, scale=np.float32(0.5)))))
    assert stored_types(content) == ["uint8"]
    results = Session(content, optimized=True).run({"ids": np.array([5])})
    np.testing.assert_equal(results["x"], table[5:6] / 2)
    assert_close({"y": results["y"]}, {"y": results["x"] @ table.T / 2}, 0.01)
