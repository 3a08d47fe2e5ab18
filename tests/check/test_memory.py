"""The planned peak of memory, for graphs that a runtime does not hold as they are written."""

import numpy as np
import pytest

from modelbuild.check.report.facts import costs
from modelbuild.check.summary import Summary
from modelbuild.runtime import detection
from tests.support.checking import command, convert, source
from tests.support.graphs import weights

QDQ = """(float[1,4] x) => (float[1,1] y) {{
    xq = QuantizeLinear(x, s, z) xd = DequantizeLinear(xq, s, z)
    w = DequantizeLinear(wq, s, z) wide = MatMul(xd, w) active = {activation}(wide)
    q = QuantizeLinear(active, s, z) d = DequantizeLinear(q, s, z)
    top = ReduceMax<axes=[1]>(d) tq = QuantizeLinear(top, s, z) y = DequantizeLinear(tq, s, z)
}}"""


def qdq(path, activation):
    return source(path, QDQ.format(activation=activation), s=0.1, z=np.uint8(0), wq=np.ones((4, 1000), np.uint8))


def memory_of(artifact):
    return costs(Summary.of(detection.load(artifact), detection.files_of(artifact)))["memory"]


@pytest.mark.parametrize(("activation", "tensors"), [("Relu", 4 + 1000), ("Tanh", 4000 + 1000)])
def test_a_qdq_graph_holds_floats_only_where_no_quantizer_follows(tmp_path, activation, tensors):
    assert memory_of(qdq(tmp_path / "m.onnx", activation))["tensors"] == tensors


def test_a_quantized_source_counts_its_weights_and_tensors_in_8_bits(tmp_path):
    found = command("inspect", qdq(tmp_path / "m.onnx", "Relu"), "--outputs", "y", "--json").json
    assert found["description"].startswith("source")
    assert found["peak_memory"] - found["weight_bytes"] == 4 + 1000
    assert 4000 <= found["weight_bytes"] <= 4000 + 4 * 1000  # with a bias, if the frontend adds one


@pytest.mark.parametrize(("target", "held"), [("onnx", 4), ("litert", 4), ("netdef", 4), ("barracuda", 2)])
def test_fp16_weights_count_as_the_runtime_holds_them(tmp_path, target, held):
    text = "(float[1,64] x) => (float[1,64] y) { y = Gemm(x, w, b) }"
    model = source(tmp_path / "m.onnx", text, w=weights(64, 64), b=weights(64))
    assert memory_of(convert(model, "--precision", "fp16", "--no-check", to=target))["weights"] == held * 65 * 64


@pytest.mark.parametrize("target", ["onnx", "litert", None])
def test_a_multiple_of_a_dynamic_batch_counts_in_full(tmp_path, target):
    text = """(float[N,40] x) => (float[N,1] y) {
        rows = Reshape(x, split) wide = Gemm(rows, w, b) bent = Tanh(wide)
        joined = Reshape(bent, join) y = ReduceMax<axes=[1]>(joined)
    }"""
    model = source(tmp_path / "m.onnx", text, split=[-1, 4], join=[-1, 1000], w=weights(4, 100), b=weights(100))
    described = [convert(model, "--no-check", to=target)] if target else [model, "--outputs", "y"]
    found = command("inspect", *described, "--json").json
    assert found["inputs"][0]["shape"] == [-1, 40]
    assert (found["macs"], found["peak_memory"] - found["weight_bytes"]) == (10 * 4 * 100, 2 * 10 * 100 * 4)
