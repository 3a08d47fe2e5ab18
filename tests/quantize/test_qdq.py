from dataclasses import replace

import numpy as np
import pytest

from modelbuild.base.errors import ModelError
from modelbuild.graph import QuantParams, Source
from modelbuild.targets.onnx.target import TARGET
from tests.support.graphs import feeds_for, graph_of, ops, run_graph, weights
from tests.support.quantizing import TARGETS, Bench, nodes, span, sqnr
from tests.support.random_graphs import random_graph

every_target = pytest.mark.parametrize("target", TARGETS)


def conv(g, x, channels=4, seed=0):
    return g.Conv(x, weights(channels, x.dims[1], 3, 3, seed=seed) / 4, weights(channels, seed=seed), pads=[1] * 4)


def small_network(g, x):
    g.sources = (Source("stem/conv", "Conv"),)
    y = g.MaxPool(g.Relu(conv(g, x)), kernel_shape=[2, 2], strides=[2, 2])
    g.sources = (Source("head/conv", "Conv"),)
    return conv(g, y, seed=1)


@every_target
def test_a_plain_network_is_uint8_throughout(tmp_path, target):
    bench = Bench(tmp_path, graph_of(small_network, x=(-1, 3, 8, 8))).calibrate()
    qdq, feeds = bench.quantize(target), feeds_for(bench.graph, 1)
    assert ops(qdq) == [
        "FakeQuantize",
        "Conv",
        "Relu",
        "FakeQuantize",
        "MaxPool",
        "FakeQuantize",
        "Conv",
        "FakeQuantize",
    ]
    _, before_pool, after_pool, _ = nodes(qdq, "FakeQuantize")
    assert before_pool.attrs == after_pool.attrs
    assert span(before_pool.result)[0] == 0
    for x, weight, bias in (node.operands for node in nodes(qdq, "Conv")):
        assert weight.quant_params.axis == (None if target == "netdef" else 0)
        np.testing.assert_array_equal(
            bias.quant_params.scale, np.float32(x.producer.attrs["scale"]) * weight.quant_params.scale
        )
    assert sqnr(bench.run(target, feeds)["y"], run_graph(bench.graph, feeds)["y"]) > 30


def test_a_concats_parts_share_its_grid_unless_that_would_lose_a_relu(tmp_path):
    graph = graph_of(lambda g, x: g.Concat(conv(g, x), g.Relu(conv(g, x, seed=1)), axis=1), x=(1, 3, 4, 4))
    (concat,) = nodes(Bench(tmp_path, graph).calibrate().quantize("hexagon"), "Concat")
    linear, rectified = map(span, concat.operands)
    assert linear == span(concat.result.sole_consumer.result)
    assert linear[0] < rectified[0] == 0


@every_target
@pytest.mark.parametrize(
    "tail",
    [
        lambda g, y: g.Clip(y, low=1, high=2),
        lambda g, y: g.Clip(y, low=50, high=60),
        lambda g, y: g.Clip(y, low=-0.5, high=0.7),
        lambda g, y: g.Pad(g.Relu(y), pads=[0, 0, 1, 1] * 2, value=-9),
    ],
    ids=["clip above 0", "clip above the range", "clip around 0", "pad outside the range"],
)
def test_what_a_grid_cannot_do_is_not_lost(tmp_path, target, tail):
    bench = Bench(tmp_path, graph_of(lambda g, x: tail(g, conv(g, x)), x=(1, 3, 6, 6))).calibrate()
    bench.quantize(target)
    feeds = feeds_for(bench.graph, 1)
    assert sqnr(bench.run(target, feeds)["y"], run_graph(bench.graph, feeds)["y"]) > 27


def test_codes_are_not_spent_where_a_sigmoid_is_flat(tmp_path):
    graph = graph_of(lambda g, x: g.Sigmoid(g.Gemm(x, 50 * weights(8, 4), np.zeros(8))), x=(1, 4))
    (sigmoid,) = nodes(Bench(tmp_path, graph).calibrate().quantize("hexagon"), "Sigmoid")
    low, high = span(sigmoid.operands[0])
    assert -13 < low < -6 < 6 < high < 13


@pytest.mark.parametrize(
    "attrs",
    [{"group": 2}, {"dilations": [2, 2]}, {"strides": [3, 3], "group": 80}],
    ids=["groups", "dilated", "stride"],
)
def test_tensors_that_lowering_invents_are_as_tight_as_measured_ones(tmp_path, attrs):
    weight = weights(80, 80 // attrs.get("group", 1), 3, 3)
    graph = graph_of(lambda g, x: g.Relu(g.Conv(x, weight, weights(80), **attrs)), x=(1, 80, 8, 8))
    bench = Bench(tmp_path, graph).calibrate()
    qdq = bench.quantize("hexagon")
    assert len(nodes(qdq, "FakeQuantize")) > 2
    assert bench.sqnr(qdq) > 30


@every_target
@pytest.mark.parametrize(
    ("weight", "bias", "x"),
    [(0, 0, 1), (0, 3, 1), (1, 0, 0), (1e-12, 1e4, 1), (1, 1e3, 1e-9), (1, -1e3, 1), ([[1], [0], [1e-9], [1]], 1, 1)],
    ids=["all zero", "no weights", "black input", "huge bias", "tiny input", "never on", "dead channels"],
)
def test_degenerate_layers(tmp_path, target, weight, bias, x):
    def body(g, features):
        return g.Relu(g.Gemm(features, weights(4, 32) * weight, np.full(4, bias, np.float32)))

    feeds = {"x": weights(1, 32) * np.float32(x)}
    bench = Bench(tmp_path, graph_of(body, x=(1, 32))).calibrate([feeds])
    (layer,) = nodes(bench.quantize(target), "Gemm")
    assert all((value.quant_params.scale > 0).all() for value in layer.operands[1:])
    assert np.abs(layer.operands[2].quant_params.quantize(layer.operands[2].array)).max() < 2**30
    wanted = run_graph(bench.graph, feeds)["y"]
    np.testing.assert_allclose(bench.run(target, feeds)["y"], wanted, atol=0.05 * wanted.max() + 1e-6)


def test_maces_multiplier_stays_below_1_and_its_weights_off_code_0(tmp_path):
    graph = graph_of(lambda g, x: g.Gemm(x, [[100.0, -100.0]], [0.0]), x=(1, 2))
    samples = [{"x": np.array([[level, level + 1e-3]])} for level in np.linspace(-9, 9, 20)]
    (layer,) = nodes(Bench(tmp_path, graph).calibrate(samples).quantize(), "Gemm")
    x, weight, _ = layer.operands
    assert 0.99 < x.producer.attrs["scale"] * weight.quant_params.scale / layer.result.sole_consumer.attrs["scale"] < 1
    assert weight.quant_params.quantize(weight.array).tolist() == [[255, 1]]


def test_int8_weights_cannot_saturate_a_pair_of_products(tmp_path):
    graph = graph_of(lambda g, x: g.Conv(x, 1 + weights(8, 16, 3, 3) / 9, np.zeros(8)), x=(1, 16, 6, 6))
    feeds = {"x": np.abs(weights(1, 16, 6, 6)).clip(0, 1)}
    bench = Bench(tmp_path, graph).calibrate([feeds])
    weight = nodes(bench.quantize("onnx"), "Conv")[0].operands[1]
    rows = weight.quant_params.quantize(weight.array).astype(int).transpose(0, 2, 3, 1).reshape(8, -1)
    assert 120 < (rows[:, ::2] + rows[:, 1::2]).max() <= 128
    assert sqnr(bench.run("onnx", feeds)["y"], run_graph(graph, feeds)["y"]) > 40


def test_the_bias_makes_up_for_rounded_weights(tmp_path):
    weight = np.full((1, 64, 3, 3), 0.0017)  # under half a step, so all of these round to 0
    weight[0, 0, 1, 1] = 1
    graph = graph_of(lambda g, x: g.Conv(x, weight, [0.0], pads=[1] * 4), x=(1, 64, 4, 4))
    samples = [{"x": 5 + weights(1, 64, 4, 4, seed=seed)} for seed in range(17)]
    qdq = Bench(tmp_path, graph).calibrate(samples[1:]).quantize()
    error = run_graph(qdq, samples[0])["y"] - run_graph(graph, samples[0])["y"]
    assert abs(error.mean()) < 0.05


def test_a_kernels_rounding_errors_cancel(tmp_path):
    weight = np.array([254, *[10.4] * 8]).reshape(1, 1, 3, 3)
    graph = graph_of(lambda g, x: g.Conv(x, weight, [0.0]), x=(1, 1, 3, 3))
    rounded = nodes(Bench(tmp_path, graph).calibrate().quantize(), "Conv")[0].operands[1].array
    assert abs(rounded.sum() - weight.sum()) < 0.5


@pytest.mark.parametrize("pattern", ["head/conv", "head/*", "y"])
def test_a_named_layer_stays_in_float(tmp_path, pattern):
    bench = Bench(tmp_path, graph_of(small_network, x=(1, 3, 8, 8))).calibrate()
    qdq = bench.quantize(float_layers=[pattern])
    assert [node.operands[1].quant_params is None for node in nodes(qdq, "Conv")] == [False, True]
    assert qdq.fetches[0].made_by("Conv")
    assert bench.sqnr(qdq) > bench.sqnr(bench.quantize())


def test_float_layers_that_cannot_be(tmp_path):
    bench = Bench(tmp_path, graph_of(small_network, x=(1, 3, 8, 8))).calibrate(1)
    with pytest.raises(ModelError, match=r"names the unknown 'haed'\. The layers are 'stem/conv', 'head/conv'"):
        bench.quantize(float_layers=["haed"])
    with pytest.raises(ModelError, match="no float kernels"):
        bench.quantize("hexagon", float_layers=["y"])


def test_no_ranges_at_all(tmp_path):
    with pytest.raises(ModelError, match=r"Give the model .*`calibration`"):
        Bench(tmp_path, graph_of(small_network, x=(1, 3, 8, 8))).quantize()


@pytest.mark.parametrize("from_range_file", [False, True])
def test_an_inner_step_with_no_range_runs_in_float(tmp_path, from_range_file):
    graph = graph_of(lambda g, x: g.TargetRMSNorm(x, block_dim=4, target_rms=0.5, add_log_stddev=0), x=(1, 9, 12))
    bench, feeds = Bench(tmp_path, graph).calibrate(), feeds_for(graph, 1)
    for target in TARGETS:
        bench.quantize(target, **({"ranges": bench.ranges} if from_range_file else {}))
        assert sqnr(bench.run(target, feeds)["y"], run_graph(graph, feeds)["y"]) > 30


def trained_quantized(g, x):
    quant_params = QuantParams(np.array(0.01, np.float32), np.array(0, np.int8))
    weight = g.constant(
        quant_params.dequantize(quant_params.quantize(weights(4, 3, 3, 3).clip(-0.6, 0.6))), quant_params=quant_params
    )
    y = g.Relu(g.Conv(g.FakeQuantize(x, scale=0.03, zero_point=120), weight, weights(4)))
    return g.MaxPool(g.FakeQuantize(y, scale=0.05, zero_point=0), kernel_shape=[2, 2])


@every_target
def test_a_quantized_source_keeps_its_grids_and_needs_no_samples(tmp_path, target):
    bench = Bench(tmp_path, graph_of(trained_quantized, x=(1, 3, 6, 6)))
    qdq = bench.quantize(target)
    assert [node.attrs["zero_point"] for node in nodes(qdq, "FakeQuantize")] == [120, 0, 0]
    assert ops(qdq)[1:3] == ["Conv", "Relu"]
    np.testing.assert_array_equal(
        nodes(qdq, "Conv")[0].operands[1].array, nodes(bench.graph, "Conv")[0].operands[1].array
    )
    assert bench.sqnr(qdq) > 50


def test_a_source_that_is_quantized_in_part(tmp_path):
    bench = Bench(tmp_path, graph_of(lambda g, x: conv(g, trained_quantized(g, x)), x=(1, 3, 6, 6)))
    assert [node.operands[1].quant_params is None for node in nodes(bench.quantize(), "Conv")] == [False, True]
    with pytest.raises(ModelError, match="quantized only in part, and has no range for 'y'"):
        bench.quantize("hexagon")
    assert bench.sqnr(bench.calibrate().quantize("hexagon")) > 30


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs(tmp_path, seed):
    bench = Bench(tmp_path, random_graph(seed)).calibrate(8)
    for target in TARGETS:
        assert bench.sqnr(bench.quantize(target), feeds_for(bench.graph, 1, seed=1)) > 14  # a cosine of 0.98


def test_a_result_that_was_seen_once_does_not_narrow_its_operand_away(tmp_path):
    graph = graph_of(lambda g, x: g.Abs(g.Reshape(conv(g, x, channels=1), shape=[1, 16])), x=(1, 3, 4, 4))
    bench = Bench(tmp_path, graph).calibrate(1, method="minmax")
    assert bench.sqnr(bench.quantize("hexagon"), feeds_for(graph, 1, seed=1)) > 30


@every_target
def test_a_mean_between_layers(tmp_path, target):
    graph = graph_of(lambda g, x: conv(g, g.ReduceMean(conv(g, x), axes=[3]), seed=1), x=(1, 3, 6, 6))
    bench, feeds = Bench(tmp_path, graph).calibrate(), feeds_for(graph, 1, seed=1)
    bench.quantize(target)
    assert sqnr(bench.run(target, feeds)["y"], run_graph(graph, feeds)["y"]) > 28


def test_a_softmax_for_onnxruntime_does_not_take_the_coarse_scale_of_a_concat(tmp_path):
    graph = graph_of(lambda g, x: g.Concat(g.Softmax(x, axis=1), x, axis=1), x=(1, 2))
    (softmax,) = nodes(Bench(tmp_path, graph).calibrate().quantize("onnx"), "Softmax")
    assert span(softmax.result.sole_consumer.result)[1] <= 1.001


def test_a_dynamic_batch_stays_where_the_target_has_one(tmp_path, monkeypatch):
    def body(g, x):
        loudness = np.float32([1, 30, 1, 0.1]).reshape(-1, 1, 1, 1)
        features = g.Relu(g.Conv(x, loudness * weights(4, 3, 1, 1), weights(4)))
        by_channel = g.Abs(g.Reshape(features, shape=(-4, 4)))  # has the channels within the batch
        rows = g.Reshape(by_channel, shape=(-1, 16))
        return g.Gemm(g.Add(rows, g.RepeatBatch(weights(1, 16), x, axis=0)), weights(5, 16), weights(5))

    dynamic = replace(TARGET, spec=replace(TARGET.spec, dynamic_batch=lambda _: True))
    monkeypatch.setattr("modelbuild.targets.onnx.target.TARGET", dynamic)
    bench = Bench(tmp_path, graph_of(body, x=(-1, 3, 2, 2))).calibrate(32)
    qdq = bench.quantize("onnx")
    assert all(layer.operands[1].quant_params for layer in (*nodes(qdq, "Conv"), *nodes(qdq, "Gemm")))
    assert bench.sqnr(qdq, feeds_for(bench.graph, 5)) > 25
