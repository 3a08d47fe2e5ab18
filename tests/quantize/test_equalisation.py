import numpy as np
import pytest

from modelbuild.graph import decompositions
from modelbuild.graph.files import read_graph
from modelbuild.graph.structure import Origin
from modelbuild.quantize.pipeline import Quantizer
from modelbuild.quantize.statistics import Statistics
from modelbuild.targets.protocol import target_named
from tests.support.graphs import assert_close, feeds_for, graph_of, run_graph, weights
from tests.support.quantizing import TARGETS, Bench, nodes, span

LOUDNESS = np.array([1, 0.004, 0.2, 0.01], np.float32)
COLUMN = LOUDNESS.reshape(-1, 1, 1)


def uneven(g, x, seed=0):
    """Four channels whose sizes lie far apart."""
    return g.Conv(x, weights(4, 3, 1, 1, seed=seed) * COLUMN[..., None] / 4, weights(4, seed=seed) * LOUDNESS / 8)


def evened(g, x, loudness=LOUDNESS):
    """A layer to which all those channels matter alike."""
    return g.Conv(x, weights(5, len(loudness), 1, 1) / loudness.reshape(-1, 1, 1), weights(5))


def squeezed_and_excited(g, x):
    y = g.Relu(uneven(g, x))
    gate = g.Sigmoid(g.Conv(g.ReduceMean(y, axes=[2, 3]), weights(4, 4, 1, 1) / COLUMN, weights(4)))
    return evened(g, g.Mul(gate, y))


def flattened(g, x):
    y = decompositions.flatten(g, g.Relu(uneven(g, x)))
    return g.Gemm(y, weights(5, 4 * 36) / np.repeat(LOUDNESS, 36), weights(5))


def widened(g, x):
    padded = g.Pad(uneven(g, x), pads=[0, 0, 0, 0, 0, 4, 0, 0])
    return evened(g, g.Add(padded, g.Concat(uneven(g, x, 1), uneven(g, x, 2), axis=1)), np.tile(LOUDNESS, 2))


def normalized(g, x, scale=1.0, epsilon=1e-12):
    return g.InstanceNormalization(x, np.ones(4) * scale, weights(4) * scale / 8, epsilon=epsilon)


PATHS = {
    "relu": lambda g, x: evened(g, g.Relu(uneven(g, x))),
    "relu6": lambda g, x: evened(g, g.Clip(uneven(g, x), low=0, high=6)),
    "prelu": lambda g, x: evened(g, g.PRelu(uneven(g, x), np.abs(weights(4, 1, 1)) / 4)),
    "pool": lambda g, x: evened(g, g.MaxPool(uneven(g, x), kernel_shape=[2, 2])),
    "residual": lambda g, x: evened(g, g.Add(uneven(g, x), g.Relu(uneven(g, x, 1)))),
    "shift": lambda g, x: evened(g, g.Sub(COLUMN / 4, g.Relu(uneven(g, x)))),
    "concat": lambda g, x: evened(g, g.Concat(uneven(g, x), uneven(g, x, 1), axis=1), np.tile(LOUDNESS, 2)),
    "shuffle": lambda g, x: evened(g, g.ChannelShuffle(uneven(g, x), group=2), LOUDNESS[[0, 2, 1, 3]]),
    "slice": lambda g, x: evened(g, decompositions.cut(g, uneven(g, x), 1, 0, 2), LOUDNESS[:2]),
    "depthwise": lambda g, x: evened(
        g, g.Conv(uneven(g, x), weights(4, 1, 3, 3) / COLUMN[..., None], weights(4), group=4), np.ones(4)
    ),
    "transposed": lambda g, x: g.ConvTranspose(uneven(g, x), weights(4, 2, 2, 2) / COLUMN[..., None], weights(2)),
    "gate": squeezed_and_excited,
    "flatten": flattened,
    "channel padding": widened,
}


def equalised(bench, target="netdef"):
    graph, runtime = read_graph(bench.fused), target_named(target)
    options = runtime.spec.configure({"precision": "uint8"})
    quantizer = Quantizer(runtime.quantization(options), lambda graph: runtime.legalize(graph, options))
    quantizer.equalise(graph, Statistics.read(bench.lock).by_name(graph), 16)
    return graph


@pytest.mark.parametrize("path", PATHS)
def test_quiet_channels_get_their_share_of_the_codes(tmp_path, path):
    bench = Bench(tmp_path, graph_of(PATHS[path], x=(1, 3, 6, 6))).calibrate()
    feeds = feeds_for(bench.graph, 1, seed=1)
    assert_close(run_graph(equalised(bench), feeds), run_graph(bench.graph, feeds))
    unequalised = bench.sqnr(bench.quantize(ranges=bench.ranges))
    assert bench.sqnr(bench.quantize()) > max(27, unequalised + 10)


@pytest.mark.parametrize(
    "barrier",
    [
        lambda g, y: g.Tanh(y),
        lambda g, y: g.Add(y, 1.0),
        lambda g, y: g.Mul(y, y),
        lambda g, y: g.Clip(y, low=-0.01, high=0.01),
        lambda g, y: g.Clip(y, low=0, high=0.001),
        lambda g, y: g.Pad(y, pads=[0, 0, 1, 1] * 2, value=0.5),
        lambda g, y: g.Add(y, g.ReduceMax(y, axes=[1])),
        lambda g, y: g.Transpose(y, perm=[0, 2, 1, 3]),
        lambda g, y: g.Concat(y, g.Slice(y, axes=[1], starts=[3], ends=[-5], steps=[-1]), axis=2),
        lambda g, y: g.Mul(y, g.ReduceMean(y, axes=[2, 3])),
        lambda g, y: normalized(g, y, epsilon=1e-3),
        lambda g, y: g.Add(y, normalized(g, y, LOUDNESS)),
        lambda g, y: normalized(g, g.Transpose(y, perm=[0, 2, 1, 3])),
    ],
)
@pytest.mark.parametrize("target", ["netdef", "onnx"])
def test_no_gain_changes_what_the_model_computes(tmp_path, barrier, target):
    graph = graph_of(lambda g, x: evened(g, barrier(g, uneven(g, x))), x=(1, 3, 4, 4))
    feeds = feeds_for(graph, 1, seed=1)
    assert_close(run_graph(equalised(Bench(tmp_path, graph).calibrate(2), target), feeds), run_graph(graph, feeds))


def into_a_norm(g, x):
    return normalized(g, uneven(g, x))


def out_of_a_norm(g, x):
    y = g.Conv(x, weights(4, 3, 1, 1), weights(4))
    return evened(g, g.Relu(normalized(g, y, LOUDNESS)))


@pytest.mark.parametrize("body", [into_a_norm, out_of_a_norm])
@pytest.mark.parametrize("target", TARGETS)
def test_an_instance_norm_ends_and_starts_gains_with_no_product(tmp_path, body, target):
    bench = Bench(tmp_path, graph_of(body, x=(1, 3, 6, 6))).calibrate()
    graph, feeds = equalised(bench, target), feeds_for(bench.graph, 1, seed=1)
    assert_close(run_graph(graph, feeds), run_graph(bench.graph, feeds))
    assert not nodes(graph, "Mul")
    unequalised = bench.sqnr(bench.quantize(target, ranges=bench.ranges))
    assert bench.sqnr(bench.quantize(target)) > max(27, unequalised + 10)


def test_a_channel_in_which_a_norms_epsilon_counts_gets_no_gain(tmp_path):
    def body(g, x):
        y = g.Conv(x, np.eye(4)[..., None, None] * COLUMN[..., None], np.zeros(4))
        return normalized(g, g.name(y, "hidden"), epsilon=1e-5)

    bench = Bench(tmp_path, graph_of(body, x=(1, 4, 16, 16))).calibrate()
    graph = equalised(bench, "onnx")
    gains = np.ravel(graph.metadata.gains["hidden"])
    assert (gains[1], gains[3]) == (1, 1)
    assert gains[2] > 2
    assert bench.sqnr(graph) > 66


def test_a_gain_ends_at_a_float_activation_only_where_that_pays(tmp_path):
    def products(loudness):
        def body(g, x):
            y = g.Conv(x, np.eye(4)[..., None, None] * loudness.reshape(-1, 1, 1), np.zeros(4))
            return g.Conv(g.HardSwish(y), (1 / loudness).reshape(1, 4, 1, 1), np.zeros(1))

        bench = Bench(tmp_path, graph_of(body, x=(1, 4, 16, 16))).calibrate()
        assert bench.sqnr(bench.quantize()) > 27
        return len(nodes(equalised(bench), "Mul"))

    assert (products(LOUDNESS), products(np.ones(4))) == (2, 0)


def test_the_gains_are_on_record(tmp_path):
    def body(g, x):
        return evened(g, g.name(g.Relu(uneven(g, x)), "hidden"))

    bench = Bench(tmp_path, graph_of(body, x=(1, 3, 6, 6))).calibrate()
    graph, feeds = equalised(bench), feeds_for(bench.graph, 1)
    for each in (graph, bench.graph):
        each.replace_output(each.fetches[0], nodes(each, "Relu")[0].result)
    scaled = run_graph(graph, feeds)["hidden"]
    assert_close({"hidden": scaled / np.array(graph.metadata.gains["hidden"])}, run_graph(bench.graph, feeds))


@pytest.mark.parametrize("target", ["netdef", "onnx", "hexagon"])
def test_inputs_in_unlike_units_are_joined_for_a_layer(tmp_path, target):
    def body(g, far, near):
        return g.Gemm(g.Concat(far, near, axis=1), weights(8, 8) / np.repeat([500, 1], 4), np.zeros(8))

    graph = graph_of(body, far=(1, 4), near=(1, 4))
    samples = [{"far": 500 * weights(1, 4, seed=seed), "near": weights(1, 4, seed=seed + 99)} for seed in range(16)]
    bench = Bench(tmp_path, graph).calibrate(samples)
    assert bench.sqnr(bench.quantize(target), samples[0]) > 28


def test_gains_are_recorded_in_the_layout_of_the_source(tmp_path):
    def body(g, x):
        loudness = np.float32([1, 30, 1, 0.1]).reshape(-1, 1, 1, 1)
        hidden = g.name(g.Relu(g.Conv(x, loudness * weights(4, 3, 1, 1), np.zeros(4))), "hidden")
        hidden.moved = Origin((1, 5, 6, 4), (0, 3, 1, 2))  # as the layout pass leaves a tensor of TensorFlow's
        return g.Conv(hidden, weights(2, 4, 1, 1) / loudness.reshape(1, -1, 1, 1), weights(2))

    qdq = Bench(tmp_path, graph_of(body, x=(1, 3, 5, 6))).calibrate().quantize()
    assert np.shape(qdq.metadata.gains["hidden"]) == (1, 1, 1, 4)


def test_a_channel_that_the_samples_seldom_turned_on_has_room_for_its_peaks(tmp_path):
    graph = graph_of(
        lambda g, x: g.Gemm(g.Relu(g.Gemm(x, np.eye(8), np.full(8, -2.0))), weights(4, 8), np.zeros(4)), x=(256, 8)
    )
    samples = [{"x": weights(256, 8, seed=seed).clip(max=[2.3] + [9] * 7)} for seed in range(16)]
    bench = Bench(tmp_path, graph).calibrate(samples)
    assert bench.sqnr(bench.quantize("onnx"), {"x": np.tile(np.float32([3.5] + [0] * 7), (256, 1))}) > 30


@pytest.mark.parametrize("target", ["netdef", "hexagon"])
def test_no_levels_go_to_what_a_hard_swish_turns_into_zero(tmp_path, target):
    def body(g, x):
        return g.HardSwish(g.Conv(x, np.ones((4, 1, 1, 1)), np.zeros(4)))

    samples = [{"x": np.minimum(30 * weights(1, 1, 16, 16, seed=seed), 3)} for seed in range(16)]
    qdq = Bench(tmp_path, graph_of(body, x=(1, 1, 16, 16))).calibrate(samples).quantize(target)
    assert span(nodes(qdq, "Conv")[0].result.sole_consumer.result)[0] > -4
