"""Quantizing for a target with uint16 activations."""

import numpy as np
import pytest

from modelbuild.lowering.per_tensor import PerTensorParams
from modelbuild.lowering.quantization_config import WeightType
from modelbuild.quantize.statistics import Statistics
from tests.support.graphs import graph_of, weights
from tests.support.quantizing import Bench, nodes


def test_activations_and_constants_have_16_bits_and_weights_8(tmp_path, in_16_bits):
    def body(g, x):
        hidden = g.PRelu(g.Add(g.Gemm(x, np.eye(16), weights(16)), weights(1, 16)), np.full((1, 16), 0.25))
        return g.Tanh(g.Mul(hidden, x))

    bench = Bench(tmp_path, graph_of(body, x=(1, 16))).calibrate()
    qdq = in_16_bits(bench, per_channel={}, constant_types={"PRelu": WeightType()})
    assert {node.attrs["element"] for node in nodes(qdq, "FakeQuantize")} == {"uint16"}
    constants = [nodes(qdq, op)[0].operands[1] for op in ("Gemm", "Add", "PRelu")]
    assert [value.quant_params.zero_point.dtype for value in constants] == ["uint8", "uint16", "uint8"]
    assert bench.sqnr(qdq) > 60 > bench.sqnr(bench.quantize("onnx"))


def test_an_outlier_that_8_bits_clip_is_kept(tmp_path, in_16_bits):
    x = weights(8, 1, 1, 256, 256)
    x[0, 0, 0, 0, 0] = 100
    bench = Bench(tmp_path, graph_of(lambda g, x: g.Conv(x, np.ones((1, 1, 1, 1)), np.zeros(1)), x=x.shape[1:]))
    bench.calibrate([{"x": sample} for sample in x])
    narrow, wide = (
        PerTensorParams(**qdq.fetches[0].producer.attrs) for qdq in (bench.quantize("onnx"), in_16_bits(bench))
    )
    assert narrow.high < 45
    assert wide.high >= 100

    text = bench.lock.read_text()
    assert Statistics.read(bench.lock).text() == text
    bench.lock.write_text("".join(line for line in text.splitlines(keepends=True) if not line.startswith("#")))
    assert bench.sqnr(in_16_bits(bench)) > 60  # from a lock that has no extremes


def test_a_large_bias_does_not_overflow(tmp_path, in_16_bits):
    bias = np.array([50, 0.1], np.float32)
    bench = Bench(tmp_path, graph_of(lambda g, x: g.Tanh(g.Gemm(x, 1e-3 * weights(2, 8), bias)), x=(1, 8)))
    (layer,) = nodes(in_16_bits(bench.calibrate()), "Gemm")
    np.testing.assert_allclose(layer.operands[2].array, bias, rtol=1e-2)


def test_a_source_in_8_bits_keeps_its_ranges(tmp_path, in_16_bits):
    def body(g, x):
        y = g.Gemm(g.FakeQuantize(x, scale=0.03, zero_point=120), weights(4, 8), weights(4))
        return g.FakeQuantize(y, scale=0.1, zero_point=128)

    qdq = in_16_bits(Bench(tmp_path, graph_of(body, x=(1, 8))))
    found = [PerTensorParams(**node.attrs) for node in nodes(qdq, "FakeQuantize")]
    assert [params.element for params in found] == ["uint16"] * 2
    assert [end for params in found for end in (params.low, params.high)] == pytest.approx([-3.6, 4.05, -12.8, 12.7])
