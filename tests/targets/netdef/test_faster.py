"""The other forms of a node, and the choice among them."""

import math

import numpy as np
import pytest

from modelbuild.formats.mace import format
from modelbuild.targets.netdef.faster import choice
from tests.support.graphs import assert_close, feeds_for, graph_of, run_graph, weights
from tests.support.netdef import emit
from tests.support.netdef_forms import mixed, random_layer

EVERY_FORM = [(op, index) for op, forms in choice.FORMS.items() for index in range(len(forms))]


def force(monkeypatch, op, index):
    """Has every such node that the form fits take it, and returns a list that grows each time."""
    taken = []

    def form(*operands, **attrs):
        results = choice.FORMS[op][index](*operands, **attrs)
        taken.extend([results] if results else [])
        return results

    monkeypatch.setattr(choice.Chooser, "_ranked", lambda self, node, operands: [form] * (node.op_type == op))
    return taken


def conv(dims, filters, **attrs):
    return graph_of(lambda g, x: g.Conv(x, weights(*filters), weights(filters[0]), **attrs), x=dims)


def wide_depthwise():
    return conv((1, 16, 24, 24), (16, 1, 5, 5), group=16, pads=(2, 2, 2, 2))


def gated():
    return graph_of(lambda g, x: g.Mul(x, g.ReduceMean(x, axes=(2, 3))), x=(1, 16, 24, 24))


def pooled(before):
    return graph_of(lambda g, x: g.MaxPool(before(g, x), kernel_shape=(3, 3), strides=(2, 2)), x=(1, 8, 65, 65))


def cost(emitted):
    return sum(operation.cost for operation in emitted.program.operations())


@pytest.mark.parametrize(("op", "index"), EVERY_FORM)
def test_each_form_gives_the_same_numbers(op, index, tmp_path, monkeypatch):
    taken = force(monkeypatch, op, index)
    for seed in range(32 if op == "Conv" else 12):
        feeds = feeds_for(random_layer(op, seed))
        emitted = emit(random_layer(op, seed), tmp_path, fused=False, version=["1.1", "1.0"][seed % 2])
        assert_close(emitted.run(feeds), run_graph(random_layer(op, seed), feeds), 2e-5)
    assert taken


@pytest.mark.parametrize(("index", "group"), [(0, 1), (1, 1), (2, 2), (3, 2)])
def test_an_infinity_stays_one_and_stays_in_its_windows(index, group, tmp_path, monkeypatch):
    taken = force(monkeypatch, "Conv", index)
    attrs = {"dims": (1, 2, 16, 16), "filters": (2, 2 // group, 5, 4), "group": group, "pads": (2, 1, 2, 2)}
    feeds = feeds_for(conv(**attrs))
    feeds["x"][0, 0, 4, 4], feeds["x"][0, 1, 12, 11] = np.inf, np.nan
    assert_close(emit(conv(**attrs), tmp_path).run(feeds), run_graph(conv(**attrs), feeds))
    assert taken


@pytest.mark.parametrize("index", [0, 1])
def test_a_large_convolution_goes_a_few_columns_at_a_time(index, tmp_path, monkeypatch):
    force(monkeypatch, "Conv", index)
    attrs = {"dims": (1, 4, 70, 70), "filters": (8, 4, 2, 5)}
    feeds, emitted = feeds_for(conv(**attrs)), emit(conv(**attrs), tmp_path)
    assert emitted.types.count("Conv2D") == 2
    assert_close(emitted.run(feeds), run_graph(conv(**attrs), feeds))


@pytest.mark.parametrize(("index", "strides"), [(0, (1, 1)), (0, (2, 3)), (1, (1, 1)), (1, (3, 1))])
def test_a_tall_kernel_goes_a_band_of_rows_at_a_time(index, strides, tmp_path, monkeypatch):
    force(monkeypatch, "Conv", index)
    attrs = {"dims": (2, 4, 101, 64), "filters": (3, 4, 9, 2), "pads": (4, 1, 3, 0), "strides": strides}
    feeds, emitted = feeds_for(conv(**attrs)), emit(conv(**attrs), tmp_path)
    assert max(np.prod(shape.dims) for op in emitted.net.op for shape in op.output_shape) < 1.1 * 2**17
    assert_close(emitted.run(feeds), run_graph(conv(**attrs), feeds), 2e-5)


def lstm(steps, features, *, fed=False, reverse=False):
    def body(g, x, state):
        constants = weights(1, 64, features) / 8, weights(1, 64, 16) / 4, weights(1, 128)
        cell = state if fed else weights(1, 1, 16)
        return g.apply("LSTM", x, *constants, state, cell, np.int32([steps - 1]), reverse=reverse)

    return graph_of(body, x=(steps, 1, features), state=(1, 1, 16))


@pytest.mark.parametrize("reverse", [False, True])
def test_an_lstm_takes_one_product_and_one_kernel_for_each_step(reverse, tmp_path):
    feeds, emitted = feeds_for(lstm(6, 20)), emit(lstm(6, 20, reverse=reverse), tmp_path)
    products = [op for op in emitted.net.op if op.type == "MatMul"]
    assert (len(products), emitted.types.count("LSTMNonlinear")) == (7, 6)
    assert all(format.arguments(op)["transpose_b"] for op in products)  # or MACE pads a vector to eight rows
    assert len({op.input[1] for op in products}) == 2
    assert_close(emitted.run(feeds), run_graph(lstm(6, 20, reverse=reverse), feeds), 2e-5)


@pytest.mark.parametrize(
    ("make", "options"),
    [(lambda: lstm(2, 2000), {}), (lambda: lstm(6, 20, fed=True), {}), (lambda: lstm(6, 20), {"runtime": "gpu"})],
    ids=["dearer", "maybe infinite", "gpu"],
)
def test_other_lstms_keep_their_gates_apart(make, options, tmp_path):
    assert "LSTMNonlinear" not in emit(make(), tmp_path, **options).types


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_gelu_is_one_sigmoid_and_right_at_any_size(precision, tmp_path):
    sizes = np.concatenate([np.linspace(0, 12, 2000), np.logspace(-30, 38, 200)])
    x = np.float32([sizes, -sizes])
    emitted = emit(graph_of(lambda g, x: g.Gelu(x), x=x.shape), tmp_path, precision=precision)
    wanted = x * np.vectorize(math.erfc)(-np.float64(x) / math.sqrt(2)) / 2
    assert (len(emitted.types), emitted.types.count("Activation")) == (16, 1)
    assert (np.abs(emitted.run({"x": x})["y"] - wanted) <= 3e-7 * np.abs(np.float64(x))).all()


@pytest.mark.parametrize(
    "make", [wide_depthwise, gated, lambda: pooled(mixed), lambda: conv((1, 8, 40, 40), (3, 8, 9, 9))]
)
def test_a_slow_kernel_is_replaced(make, tmp_path, monkeypatch):
    chosen = cost(emit(make(), tmp_path))
    monkeypatch.setattr(choice, "FORMS", {})
    assert chosen < 0.9 * cost(emit(make(), tmp_path))


@pytest.mark.parametrize(
    "attrs",
    [
        {"dims": (1, 32, 48, 48), "filters": (32, 32, 3, 3), "pads": (1, 1, 1, 1)},  # Winograd
        {"dims": (1, 8, 130, 130), "filters": (8, 1, 3, 3), "group": 8},  # no edge to save
        {"dims": (1, 2, 4, 4), "filters": (2, 1, 5, 5), "group": 2, "pads": (2, 2, 2, 2)},  # too little work
        # The padded image would take too much memory.
        {"dims": (1, 16, 64, 64), "filters": (16, 1, 3, 3), "group": 16, "dilations": (120, 120), "pads": [120] * 4},
    ],
)
def test_a_convolution_that_would_not_gain_stays_whole(attrs, tmp_path):
    assert len(emit(conv(**attrs), tmp_path).types) == 1


def test_a_pool_that_may_meet_nan_stays_whole(tmp_path):
    assert "Pooling" not in emit(pooled(mixed), tmp_path).types
    assert "Pooling" in emit(pooled(lambda g, x: g.Sqrt(mixed(g, x))), tmp_path).types


def test_the_gpu_keeps_its_own_kernels_and_has_no_estimate(tmp_path):
    emitted = emit(wide_depthwise(), tmp_path, runtime="gpu")
    assert emitted.types == ["DepthwiseConv2d"]
    assert cost(emitted) == 0
