"""What stays in float in a transformer, how outliers are smoothed, and what 16 bits make of masks."""

from itertools import islice
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest

from modelbuild.base.errors import ModelError
from modelbuild.check.noise import noise_passes
from modelbuild.graph import Builder
from modelbuild.quantize import running
from modelbuild.quantize.fallback.transformers import transformer_nodes
from modelbuild.spec.precision import UINT8
from tests.support import transformers
from tests.support.graphs import feeds_for, graph_of, ops, run_graph, weights
from tests.support.quantizing import Bench, nodes, span
from tests.support.transformers import LENGTH, LOWEST, encoder, layer_norm, rms_norm, sentences

(UNSEEN,) = sentences(1, seed=1)


def is_quantized(node):
    """Whether all the floats that a node reads and writes are."""
    floats = [value for value in node.operands if value.is_float]
    reads = all(value.quant_params or value.made_by("FakeQuantize") or value.is_constant for value in floats)
    writes = all(consumer.op_type == "FakeQuantize" for consumer in node.result.consumers) and node.result.consumers
    return bool(node.op_type != "FakeQuantize" and reads and writes)


@pytest.mark.parametrize("norm", [layer_norm, rms_norm])
@pytest.mark.parametrize("target", ["onnx", "netdef"])
def test_outliers_cost_little(tmp_path, target, norm):
    bench = Bench(tmp_path, encoder(norm=norm)).calibrate(sentences(32))
    qdq = bench.quantize(target)
    assert bench.sqnr(qdq, UNSEEN) > 25
    assert all(layer.operands[1].quant_params for layer in nodes(qdq, "Gemm"))


def test_only_layers_and_the_embedding_are_quantized_and_onnxruntime_fuses_them(tmp_path):
    bench = Bench(tmp_path, encoder()).calibrate(sentences(8))
    qdq = bench.quantize("onnx")
    assert {node.op_type for node in qdq if is_quantized(node)} == {"Gemm", "Gather"}

    bench.run("onnx", UNSEEN)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(tmp_path / "onnx.onnx", options)
    optimized = onnx.load(options.optimized_model_filepath).graph
    assert [node.op_type for node in optimized.node].count("QGemm") == 12
    assert max(optimized.initializer, key=lambda tensor: np.prod(tensor.dims)).data_type == onnx.TensorProto.UINT8


def test_a_normalisation_takes_its_gains_itself_and_the_check_is_told(tmp_path):
    bench = Bench(tmp_path, encoder(blocks=1)).calibrate(sentences(8))
    qdq = bench.quantize("onnx")
    source, smoothed = (nodes(graph, "LayerNormalization")[0] for graph in (bench.graph, qdq))
    assert smoothed.result.sole_consumer.op_type == "FakeQuantize"
    assert smoothed.operands[1].array.max() < 5
    gains = np.ravel(qdq.metadata.gains["0/norm"])
    np.testing.assert_allclose(smoothed.operands[1].array, source.operands[1].array * gains, rtol=1e-6)


def test_smoothing_leaves_room_where_few_values_were_seen(tmp_path):
    def body(g, x):
        y = layer_norm(g, x, transformers.outliers(32, 100))
        return g.Gemm(y, weights(32, 32) / transformers.outliers(32, 100), np.zeros(32))

    bench = Bench(tmp_path, graph_of(body, x=(1, 32))).calibrate(4, method="minmax")
    (norm,) = nodes(bench.quantize("onnx"), "LayerNormalization")
    assert 2.5 < span(norm.result.sole_consumer.result)[1] < 10  # each channel is now about a standard normal


@pytest.mark.parametrize("samples", [8, 16])
def test_smoothing_does_not_take_the_chance_peaks_of_few_tokens_for_outliers(tmp_path, samples):
    bench = Bench(tmp_path, transformers.decoder_step()).calibrate(samples)
    qdq = bench.quantize("onnx", calibration=[bench.samples])
    unseen = [feeds_for(bench.graph, 1, seed) for seed in range(100, 116)]
    got, wanted = (np.ravel([run_graph(graph, feeds)["y"] for feeds in unseen]) for graph in (qdq, bench.graph))
    assert qdq.metadata.float_layers == []
    assert got @ wanted / np.linalg.norm(got) / np.linalg.norm(wanted) > UINT8.limits["min_cosine"]


def test_rotary_positions_are_no_embedding(tmp_path):
    g = Builder()
    x, table = layer_norm(g, g.input("x", (1, 32)), np.ones(32)), np.cos(weights(512, 32))
    angles = g.Gather(table, g.input("position", (1,), np.int64), axis=0)
    g.output(g.Mul(g.Gemm(x, weights(32, 32), weights(32)), angles), "y")
    (lookup,) = nodes(Bench(tmp_path, g.finish()).calibrate(4).quantize("onnx"), "Gather")
    np.testing.assert_array_equal(lookup.operands[0].array, table)


def test_convolutions_around_a_transformer_are_not_part_of_it():
    def body(g, x):
        image = g.Relu(g.Conv(g.Relu(g.Conv(x, weights(8, 3, 1, 1), weights(8))), weights(8, 8, 1, 1), weights(8)))
        tokens = g.Reshape(image, shape=(8, 32))
        mixed = g.Add(tokens, g.Gemm(layer_norm(g, tokens, np.ones(32)), weights(32, 32), weights(32)))
        return g.Sigmoid(g.Conv(g.Reshape(mixed, shape=image.dims), weights(2, 8, 1, 1), weights(2)))

    graph = graph_of(body, x=(1, 3, 4, 8))
    inside = transformer_nodes(graph)
    assert [node.op_type for node in graph if node not in inside] == ["Conv", "Relu"] * 2 + ["Conv", "Sigmoid"]
    assert not transformer_nodes(graph_of(lambda g, x: g.MatMul(g.Softmax(x, axis=1), weights(4, 2)), x=(1, 4)))


def test_calibrating_in_stretches_measures_the_same(tmp_path, monkeypatch):
    bench = Bench(tmp_path, encoder())
    whole = bench.calibrate(sentences(2)).lock.read_text()
    monkeypatch.setattr(running, "_STRETCH_BYTES", 4000)
    returned, run = [], running.Session.run

    def counted(session, feeds):
        results = run(session, feeds)
        returned.append(sum(tensor.nbytes for tensor in results.values()))
        return results

    monkeypatch.setattr(running.Session, "run", counted)
    assert bench.calibrate(sentences(2)).lock.read_text() == whole
    assert max(returned) < sum(returned) / 10


def flag(g, keep):
    return g.Cast(keep, to="float32")


MASKS = {
    "added": transformers.added_mask,
    "subtracted": lambda g, scores, keep: g.Sub(scores, g.Mul(g.Sub(1.0, flag(g, keep)), 1e9)),
    "negative flag": lambda g, scores, keep: g.Add(scores, g.Mul(g.Sub(flag(g, keep), 1.0), 1e4)),
    "selected": lambda g, scores, keep: g.Where(g.Equal(keep, 0), -np.inf, scores),
    "causal too": lambda g, scores, keep: g.Add(
        scores, g.Where(g.Equal(keep, 0), LOWEST, np.triu(np.full((LENGTH, LENGTH), LOWEST), 1))
    ),
}


@pytest.mark.parametrize(("mask", "padded"), [*((mask, True) for mask in MASKS), ("added", False)])
def test_in_16_bits_a_mask_is_shrunk_and_stays_quantized(tmp_path, in_16_bits, mask, padded):
    bench = Bench(tmp_path, encoder(mask=MASKS[mask], factor=2, blocks=1)).calibrate(sentences(16, padded=padded))
    qdq = in_16_bits(bench, float_type="float16")
    assert all(map(is_quantized, [*nodes(qdq, "Softmax"), *nodes(qdq, "LayerNormalization"), *nodes(qdq, "Add")]))
    assert bench.sqnr(qdq, UNSEEN) > 35


def test_a_large_factor_before_a_softmax_is_no_mask(tmp_path, in_16_bits):
    graph = graph_of(lambda g, x: g.Softmax(g.Mul(g.Gemm(x, 1e-4 * np.eye(8), np.zeros(8)), -1e4), axis=1), x=(1, 8))
    bench = Bench(tmp_path, graph).calibrate()
    assert bench.sqnr(in_16_bits(bench)) > 35


@pytest.mark.parametrize("size", [1e3, 1e-3])
def test_what_float16_cannot_hold_is_refused(tmp_path, in_16_bits, size):
    def body(g, x):
        y = g.Gemm(x, size * weights(8, 8), np.zeros(8))
        return g.Pow(g.Abs(y), 3.0)

    bench = Bench(tmp_path, graph_of(body, x=(1, 8))).calibrate()
    assert "Pow" in ops(in_16_bits(bench))
    with pytest.raises(ModelError, match="Pow 'y': the node runs in float16"):
        in_16_bits(bench, float_type="float16")


def test_the_noise_of_a_model_with_token_ids_differs_from_pass_to_pass(tmp_path):
    bench = Bench(tmp_path, encoder()).calibrate(sentences(8))
    calls = [SimpleNamespace(feeds=feeds) for feeds in sentences(2)]
    expected = SimpleNamespace(counts={1: 2}, calls=lambda: calls, quantizing_errors=None)
    qdq = bench.quantize("onnx")
    first, second = (noise["y"] for noise in islice(noise_passes(expected, bench.graph, qdq, UINT8), 2))
    assert not np.allclose(first, second, rtol=0.1, atol=0)
    plain = run_graph(qdq, calls[0].feeds)["y"] - run_graph(bench.graph, calls[0].feeds)["y"]
    assert first[0].mean() == pytest.approx(np.square(plain).mean(), rel=0.3)
