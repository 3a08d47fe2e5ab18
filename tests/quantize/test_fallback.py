"""What uint8 cannot resolve runs in float, on every quantized target, and nothing else does."""

import numpy as np
import pytest

from modelbuild import ModelError
from modelbuild.graph import Builder, Source, decompositions
from tests.support import fallback_graphs as graphs
from tests.support.fallback_graphs import DIVISIONS, IMAGE, JOINS, MASKS, THRESHOLDS, TOKENS, conv, dense
from tests.support.graphs import feeds_for, graph_of, run_graph, weights
from tests.support.quantizing import TARGETS, Bench, nodes, sqnr

every_target = pytest.mark.parametrize("target", TARGETS)
WITH_INTEGERS = ["netdef", "onnx"]


def outcomes(folder, graph, targets=TARGETS, samples=8):
    """Each target's outputs beside the float graph's, on the first calibration sample."""
    samples = [feeds_for(graph, 1, seed) for seed in range(samples)] if isinstance(samples, int) else samples
    bench, wanted = Bench(folder, graph).calibrate(samples), run_graph(graph, samples[0])
    for target in targets:
        bench.quantize(target)
        got = bench.run(target, samples[0])
        yield from ((target, got[name], wanted[name]) for name in wanted)


@pytest.mark.parametrize("name", JOINS)
def test_each_channel_of_an_output_is_right_on_its_own_scale(name, tmp_path):
    shape, body = JOINS[name]
    for target, got, wanted in outcomes(tmp_path, graph_of(body, x=shape)):
        for ours, theirs in zip(got[0], wanted[0], strict=True):
            assert sqnr(ours - theirs.mean(), theirs - theirs.mean()) > 22, target


@pytest.mark.parametrize("name", MASKS | DIVISIONS | THRESHOLDS)
def test_masks_divisions_and_thresholds(name, tmp_path):
    shape, body = (MASKS | DIVISIONS | THRESHOLDS)[name]
    for target, got, wanted in outcomes(tmp_path, graph_of(body, x=shape)):
        assert sqnr(got, wanted) > 22, target


@every_target
@pytest.mark.parametrize("name", ["boxes_and_scores", "scales_in_the_weights", "mask_of_infinity", "blend"])
def test_the_layers_stay_quantized(name, target, tmp_path):
    shape, body = (JOINS | MASKS | DIVISIONS)[name]
    qdq = Bench(tmp_path, graph_of(body, x=shape)).calibrate(2).quantize(target)
    layers = [node for node in qdq if node.op_type in ("Conv", "Gemm", "MatMul") and node.operands[1].is_constant]
    assert layers
    assert all(layer.operands[1].quant_params is not None for layer in layers)


@pytest.mark.parametrize(
    "body",
    [
        lambda g, x: g.Concat(conv(g, x), g.Mul(conv(g, x, seed=1), 3.0), np.zeros((1, 1, 8, 8)), axis=1),
        lambda g, x: conv(g, graphs.joined(g, x)),
        lambda g, x: g.Add(conv(g, x), g.Mul(conv(g, x, seed=1), np.reshape([1e-4, 1e-2, 1], (3, 1, 1)))),
        lambda g, x: conv(g, g.Relu(g.Concat(g.Mul(x, 255.0), conv(g, x), axis=1))),
        lambda g, x: conv(g, g.Add(g.Mul(x, 255.0), conv(g, x))),
        lambda g, x: g.MaxPool(conv(g, x), kernel_shape=(3, 3), pads=(2, 0, 0, 1)),
        lambda g, x: g.Div(x, g.Add(g.Sigmoid(conv(g, x)), 0.5)),
        lambda g, x: g.Softmax(g.Gemm(decompositions.flatten(g, x), weights(10, 192), weights(10)), axis=1),
    ],
    ids=[
        "alike parts",
        "parts inside",
        "layer scale",
        "joined pixels",
        "added pixels",
        "padded maximum",
        "divisor far from 0",
        "classifier",
    ],
)
def test_ordinary_graphs_stay_in_uint8(body, tmp_path):
    qdq = Bench(tmp_path, graph_of(body, x=IMAGE)).calibrate(1).quantize("hexagon")
    assert all(node.result.sole_consumer.op_type == "FakeQuantize" for node in qdq if node.op_type != "FakeQuantize")


@pytest.mark.parametrize(
    "jump",
    [lambda g, y: g.Sign(y), lambda g, y: g.Round(g.Sigmoid(y)), lambda g, y: g.Floor(g.Clip(y, low=-0.5, high=0.5))],
    ids=["sign", "round", "floor"],
)
def test_a_jump_after_a_layer_keeps_both_sides(jump, tmp_path):
    for target, got, wanted in outcomes(tmp_path, graph_of(lambda g, x: jump(g, conv(g, x)), x=IMAGE)):
        assert (np.rint(got) == wanted).mean() > 0.97, target


def test_positions_from_an_argmax_are_exact(tmp_path):
    for target, got, wanted in outcomes(tmp_path, graph_of(graphs.keypoints, x=IMAGE), WITH_INTEGERS):
        np.testing.assert_array_equal(got[..., 0], wanted[..., 0], target)


def test_indices_that_arrive_as_floats_are_exact(tmp_path):
    def body(g, x):
        ids, features = g.apply("Split", g.Add(x, g.Relu(x)), axis=1, sizes=(4, 4))
        return g.Add(g.Gather(weights(2000), g.Cast(ids, to=np.int64), axis=0), dense(g, features, outputs=4))

    samples = [{"x": np.array([[7, 901, 333, 612, 1, 0, 2, 1]], np.float32)}] * 16
    for target, got, wanted in outcomes(tmp_path, graph_of(body, x=(1, 8)), WITH_INTEGERS, samples):
        assert sqnr(got, wanted) > 25, target


def test_wide_angles_are_exact_or_refused_by_name(tmp_path):
    def body(g, x):
        g.sources = (Source("embedding", "Sin"),)
        return graphs.timestep(g, x)

    for target, got, wanted in outcomes(tmp_path, graph_of(body, x=TOKENS), ["onnx"]):
        assert sqnr(got, wanted) > 25, target
    with pytest.raises(ModelError, match=r"Sin 'embedding': the angles span"):
        Bench(tmp_path, graph_of(body, x=TOKENS)).calibrate(2).quantize("hexagon")


def test_a_divisor_that_a_layer_makes_is_computed_in_float_or_refused_by_name(tmp_path):
    def body(g, x):
        g.sources = (Source("depth", "Conv"),)
        return g.Div(x, conv(g, x, 1))

    for target, got, wanted in outcomes(tmp_path, graph_of(body, x=IMAGE), WITH_INTEGERS):
        assert sqnr(got, wanted) > 60, target
    with pytest.raises(ModelError, match=r"Conv 'depth': a divisor"):
        Bench(tmp_path, graph_of(body, x=IMAGE)).calibrate(2).quantize("hexagon")


def test_a_where_may_guard_a_division_by_zero(tmp_path):
    def body(g, x):
        rectified = g.Relu(x)
        return conv(g, g.Where(g.Greater(rectified, 0.5), g.Div(rectified, rectified), x))

    for target, got, wanted in outcomes(tmp_path, graph_of(body, x=IMAGE), WITH_INTEGERS):
        assert sqnr(got, wanted) > 30, target


def test_masked_logits_may_be_an_output(tmp_path):
    graph = graph_of(lambda g, x: g.Add(dense(g, x, outputs=12), np.where(graphs.CAUSAL, 0, -np.inf)), x=TOKENS)
    for target, got, wanted in outcomes(tmp_path, graph):
        np.testing.assert_allclose(got, wanted, atol=0.1, err_msg=target)


def test_an_input_comes_back_exactly(tmp_path):
    g = Builder()
    x = g.input("x", IMAGE)
    g.output(x, "x"), g.output(x, "copy"), g.output(decompositions.flatten(g, x), "flat"), g.output(conv(g, x), "y")
    results = list(outcomes(tmp_path, g.finish()))
    assert [np.array_equal(got, wanted) for _, got, wanted in results] == [True, True, True, False] * len(TARGETS)


def test_pixels_in_and_out(tmp_path):
    g = Builder()
    image = g.Div(g.Cast(g.Transpose(g.input("x", (1, 8, 8, 3), np.uint8), perm=(0, 3, 1, 2)), to=np.float32), 255.0)
    filtered = g.Mul(g.Add(g.Tanh(conv(g, image, scales=3)), 1.0), 127.5)
    g.output(g.Transpose(g.Cast(filtered, to=np.uint8), perm=(0, 2, 3, 1)), "y")
    samples = [{"x": np.random.default_rng(0).integers(0, 256, (1, 8, 8, 3), np.uint8)}]
    for target, got, wanted in outcomes(tmp_path, g.finish(), samples=samples):
        assert got.dtype == np.uint8
        assert np.abs(got.astype(int) - wanted).max() <= 8, target


@pytest.mark.parametrize(
    "positions",
    [
        lambda g, table: g.Resize(table, size=(8, 8), mode="linear"),
        lambda g, table: g.Resize(table, size=(8, 8), mode="cubic"),
        lambda g, table: g.MaxPool(table, kernel_shape=(2, 2)),
        lambda g, table: g.Conv(table, weights(3, 3, 2, 2), weights(3)),
    ],
    ids=["bilinear", "bicubic", "pool", "conv"],
)
def test_an_operator_on_a_constant(positions, tmp_path):
    graph = graph_of(lambda g, x: g.Add(conv(g, x), positions(g, g.constant(weights(1, 3, 9, 9)))), x=IMAGE)
    for target, got, wanted in outcomes(tmp_path, graph):
        assert sqnr(got, wanted) > 28, target


def test_the_peak_that_an_argmax_looks_for_is_not_clipped(tmp_path):
    graph = graph_of(lambda g, x: g.ArgMax(g.Reshape(conv(g, x, 1), shape=(1, 4096)), axis=1), x=(1, 1, 64, 64))
    samples = [feeds_for(graph, 1, seed) for seed in range(4)]
    (layer,) = nodes(Bench(tmp_path, graph).calibrate(samples, method=99.0).quantize("onnx"), "Conv")
    peak = max((sample["x"] * weights(1, 1, 1, 1, seed=0)).max() for sample in samples)
    rounding = layer.result.sole_consumer.attrs
    assert (255.5 - rounding["zero_point"]) * rounding["scale"] >= peak
