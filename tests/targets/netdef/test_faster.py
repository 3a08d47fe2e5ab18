"""The other forms of a node, and the choice among them."""

import numpy as np
import pytest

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
    attrs = {"dims": (1, 4, 100, 100), "filters": (8, 4, 2, 5)}
    feeds, emitted = feeds_for(conv(**attrs)), emit(conv(**attrs), tmp_path)
    assert emitted.types.count("Conv2D") == 2
    assert_close(emitted.run(feeds), run_graph(conv(**attrs), feeds))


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
        {"dims": (1, 32, 128, 128), "filters": (1, 32, 9, 3)},  # the patches would take too much memory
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
