"""Infinities, NaN, huge and tiny numbers, long sums and wrapping integers."""

from contextlib import suppress

import numpy as np
import pytest

from modelbuild.base.errors import ModelError
from modelbuild.targets.barracuda.model import Activation, Layer, Type
from tests.support.barracuda import VECTORS, Converted, assert_converts, datasets, every_setting, file_of, worker_of
from tests.support.graphs import assert_close, graph_of, run_graph, weights
from tests.support.masked_graphs import assert_same_elements, masked_graph
from tests.support.unusual_graphs import (
    EXAMPLES,
    SPECIAL,
    in_numpy,
    random_integer_graph,
    random_non_finite_graph,
    typed_graph,
)

newest_and_oldest = pytest.mark.parametrize("version", ["3.0", "1.0"])


def activation(name, **fields):
    return Layer(name, Type.Activation, ["x"], activation=Activation[name], **fields)


# One layer each, on every pair of special values.
PAIRS = np.stack(np.meshgrid(SPECIAL, SPECIAL), axis=-1).reshape(1, -1, 2, 1)
LAYERS = [
    *map(activation, ["Relu", "Relu6", "Sinh", "Softplus"]),
    activation("LeakyRelu", alpha=0.25),
    activation("Clip", alpha=-1, beta=2),
    activation("HardSigmoid", alpha=0.25, beta=0.5),
    activation("Selu", alpha=0, beta=1),
    Layer("Sign", Type.Sign, ["x"]),
    *(Layer(name, Type[name], ["x", "mirrored"]) for name in ("Min", "Max")),
    *(Layer(name, Type[name], ["x"], axis=2) for name in ("ReduceMin", "ReduceMax")),
    *(Layer(name, Type[name], ["x"], axis=6) for name in ("ArgMin", "ArgMax")),
]


def file_with(layer):
    mirrored = Layer("mirrored", Type.StridedSlice, ["x"], pad=[0, 0, 1, 0], pool=[0, 0, -4, 0], stride=[1, 1, -1, 1])
    return file_of(mirrored, layer, x=PAIRS.shape)


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer.name)
def test_the_simulator_gives_what_the_burst_back_end_gave(layer):
    with np.load(VECTORS / "special_values_burst.npz") as recorded:
        np.testing.assert_allclose(
            worker_of(file_with(layer)).trace({"x": PAIRS})[layer.name], recorded[layer.name], 1e-6
        )


def test_a_simulated_pool_starts_from_the_lowest_finite_float():
    pool = Layer("y", Type.MaxPool2D, ["x"], pool=[2, 1], stride=[2, 1], pad=[0] * 4)
    x = np.float32([-np.inf, -np.inf, np.nan, 1, 1, np.nan]).reshape(1, 1, 6, 1)
    got = worker_of(file_of(pool, x=x.shape)).run({"x": x})["y"]
    np.testing.assert_equal(got.ravel(), [np.finfo(np.float32).min, 1, np.nan])


@pytest.mark.parametrize("layer", [Layer("y", Type.ReduceMean, ["x"], axis=2), Layer("y", Type.GlobalAvgPool2D, ["x"])])
def test_a_simulated_long_mean_drifts_as_the_real_one_did(layer):
    x = np.full((1, 1, 300_000, 1), 0.7, np.float32)
    assert worker_of(file_of(layer, x=x.shape)).run({"x": x})["y"].item() == pytest.approx(0.7019767, rel=1e-6)


@every_setting
@pytest.mark.parametrize("name", EXAMPLES)
def test_examples(name, options):
    graph, feeds, wanted = EXAMPLES[name]()
    converted = Converted(graph, **options)
    assert converted.hazards == []
    assert_close(converted.run(feeds), wanted, 1e-4 if wanted["y"].dtype.kind == "f" else 0)


@newest_and_oldest
@pytest.mark.parametrize(
    ("slopes", "by_max"), [([-2, -0.5, 0.25, 1], True), ([-2, -0.5, 0.25, 1.5], False), ([-2, 0, 0.25, 1], False)]
)
def test_prelu_is_one_product_and_a_max_where_its_slopes_allow(slopes, by_max, version):
    x, slope = np.tile(SPECIAL[:, None], 4), np.float32(slopes)
    converted = Converted(graph_of(lambda g, x: g.PRelu(x, slope), x=x.shape), version=version)
    assert ("Add" not in converted.kinds) == by_max
    with np.errstate(invalid="ignore"):
        np.testing.assert_equal(converted.run({"x": x})["y"] + 0, np.where(x < 0, x * slope, x) + 0)


@newest_and_oldest
@pytest.mark.parametrize(("generate", "oracle"), [(masked_graph, run_graph), (random_non_finite_graph, in_numpy)])
def test_random_graphs_with_infinities_and_nan(generate, oracle, version):
    for seed in range(60):
        graph, feeds = generate(seed)
        wanted = oracle(graph, feeds)["y"]
        assert_same_elements(Converted(graph, version=version).run(feeds)["y"], wanted)


@newest_and_oldest
def test_random_integer_graphs_are_exact_or_refused(version):
    exact = 0
    for seed in range(40):
        graph, feeds = random_integer_graph(seed)
        wanted = in_numpy(graph, feeds)
        with suppress(ModelError):
            np.testing.assert_equal(Converted(graph, version=version).run(feeds), wanted)
            exact += 1
    assert exact > 30


def test_a_product_past_float32_is_refused_by_name():
    with pytest.raises(ModelError, match=r"Mul.*Barracuda holds integers as float32"):
        Converted(typed_graph(lambda g, x: g.Mul(x, 1_000_003), x=np.int64([1, 2])))


ACTIVATIONS = {
    "relu": (lambda g, x: g.Relu(x), lambda x: np.maximum(x, 0)),
    "leaky": (lambda g, x: g.LeakyRelu(x, alpha=0.25), lambda x: np.where(x < 0, x / 4, x)),
    "barely leaky": (lambda g, x: g.LeakyRelu(g.Tanh(x), alpha=1e-7), lambda x: np.tanh(x) * np.where(x < 0, 1e-7, 1)),
    "round": (lambda g, x: g.Round(x), np.rint),
}


@every_setting
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_of_special_inputs(name, options):
    body, function = ACTIVATIONS[name]
    x = np.append(SPECIAL, np.float32([3e38, -3e38]))
    np.testing.assert_allclose(Converted(graph_of(body, x=x.shape), **options).run({"x": x})["y"], function(x), 1e-6)


def test_relu6_is_fused_only_where_its_input_is_bounded():
    def body(g, x):
        for seed in range(3):
            x = g.Clip(g.Gemm(x, weights(8, 8, seed=seed), weights(8)), low=0, high=6)
        return x

    converted = assert_converts(graph_of(body, x=(-1, 8)), {"x": weights(4, 8) * 1e12})
    assert converted.kinds == ["Dense", "Clip", "Dense", "Dense"]


def test_masks_and_residuals_cost_no_further_layers():
    def body(g, x):
        hidden = g.Relu(g.Gemm(x, weights(4, 4), weights(4)))
        shares = g.Softmax(g.Add(hidden, np.float32([0, 0, -np.inf, 0])), axis=1)
        return g.ReduceMax(g.Relu(g.Add(hidden, g.Tanh(hidden))), axes=[1]), g.Gemm(shares, weights(2, 4), weights(2))

    kinds = assert_converts(graph_of(body, x=(-1, 4))).kinds
    assert sorted(kinds) == ["Add", "Dense", "Dense", "ReduceMax", "Relu", "ScaleBias", "Softmax", "Tanh"]


@newest_and_oldest
def test_the_mean_of_a_large_image_is_two_pools(version):
    graph = graph_of(
        lambda g, x: g.ReduceMean(g.Conv(x, weights(2, 2, 1, 1), weights(2)), axes=[2, 3]), x=(-1, 2, 80, 90)
    )
    assert assert_converts(graph, version=version).kinds == ["Conv2D", "AvgPool2D", "GlobalAvgPool2D"]


@newest_and_oldest
@pytest.mark.parametrize("op", ["Sinh", "Asinh", "Atanh"])
def test_small_values_keep_their_digits(op, version):
    x = np.float32(np.geomspace(1e-30, 0.9, 200) * [[1], [-1]])
    got = Converted(graph_of(lambda g, x: g.apply(op, x)[0], x=x.shape), version=version).run({"x": x})["y"]
    np.testing.assert_allclose(got, getattr(np, op.lower().replace("a", "arc", op != "Sinh"))(x), rtol=1e-5)


@pytest.mark.parametrize("size", [1, 2, 5, 8])
@pytest.mark.parametrize(("exclusive", "reverse"), [(False, False), (False, True), (True, False), (True, True)])
def test_an_infinity_reaches_only_the_later_cumulative_sums(size, exclusive, reverse):
    x = np.where(np.eye(size), -np.inf, weights(size, size)).astype(np.float32)
    graph = graph_of(lambda g, x: g.CumSum(x, axis=1, exclusive=exclusive, reverse=reverse), x=(-1, size))
    assert_converts(graph, {"x": x})


def test_the_steps_of_a_rewritten_lrn_bring_no_guards():
    def body(g, x):
        normalized = g.LRN(g.Conv(x, weights(4, 2, 1, 1), weights(4)), size=3, alpha=0.1, beta=0.75, bias=1.0)
        return g.MaxPool(g.Relu(normalized), kernel_shape=(2, 2))

    assert assert_converts(graph_of(body, x=(1, 2, 4, 4)), version="1.0").kinds[-3:] == ["Mul", "Relu", "MaxPool2D"]


def test_a_simulated_deep_product_drifts_as_the_real_one_did():
    x = np.full((1, 1, 1, 65_536), 0.7, np.float32)
    dense = Layer("y", Type.Dense, ["x"], datasets(np.ones((x.size, 1, 1, 1)), np.zeros((1, 1, 1, 1))))
    drift = worker_of(file_of(dense, x=x.shape)).run({"x": x})["y"].item() / (0.7 * x.size) - 1
    assert drift == pytest.approx(-6.47e-4, rel=1e-2)


@newest_and_oldest
@pytest.mark.parametrize("op", ["Gemm", "MatMul"])
def test_a_deep_product_is_added_in_parts(op, version):
    x, weight = np.full((2, 300_000), 0.7, np.float32), np.repeat([[1], [2]], 300_000, axis=1) / 300_000
    operands = (weight, np.float32([0, 0.1])) if op == "Gemm" else (weight.T,)
    converted = Converted(graph_of(lambda g, x: g.apply(op, x, *operands)[0], x=(-1, 300_000)), version=version)
    np.testing.assert_allclose(converted.run({"x": x})["y"], [[0.7, 1.5 if op == "Gemm" else 1.4]] * 2, rtol=2e-4)
