"""The forms round an attention, and constants that come through a Resize."""

import numpy as np
import pytest

from modelbuild.fusion.passes import fuse
from tests.support.graphs import assert_close, feeds_for, graph_of, ops, run_graph


def fused(graph, **given):
    feeds = feeds_for(graph) | given
    before = run_graph(graph, feeds)
    graph = fuse(graph)
    assert_close(run_graph(graph, feeds), before)
    return graph


@pytest.mark.parametrize("batch", [2, -1])
@pytest.mark.parametrize("neighbours", [True, False])
def test_key_and_value_heads_are_not_copied_for_their_groups(batch, neighbours):
    def repeated(g, x):
        split, repeats = ((2, 1), (1, 3)) if neighbours else ((1, 2), (3, 1))
        return g.Tile(g.Reshape(x, shape=(batch, *split, 5, 4)), repeats=(1, *repeats, 1, 1))

    def body(g, q, k, v):
        turned = g.Transpose(g.Reshape(repeated(g, k), shape=(batch * 6, 5, 4)), perm=(0, 2, 1))
        weights = g.Softmax(g.MatMul(q, g.Mul(g.Reshape(turned, shape=(batch, 6, 4, 5)), 0.5)), axis=3)
        return g.MatMul(weights, g.Reshape(repeated(g, v), shape=(batch, 6, 5, 4)))

    graph = fused(graph_of(body, q=(batch, 6, 3, 4), k=(batch, 2, 5, 4), v=(batch, 2, 5, 4)))
    assert {"Tile", "Resize"}.isdisjoint(ops(graph)) == neighbours


@pytest.mark.parametrize(("condition", "left"), [([False, False], ["Neg"]), ([True, False], ["Neg", "Where"])])
def test_a_choice_that_is_settled_goes(condition, left):
    assert ops(fused(graph_of(lambda g, x: g.Where(np.array(condition), 0.0, g.Neg(x)), x=(3, 2)))) == left


def test_an_empty_row_is_zero_without_a_choice_among_the_scores():
    def body(g, x, mask):
        return g.Where(g.Equal(g.ReduceMax(mask, axes=[-1]), -np.inf), 0.0, g.Softmax(g.Add(x, mask), axis=-1))

    mask = np.float32([[0, -np.inf, 1], [-np.inf] * 3])
    graph = fused(graph_of(body, x=(4, 2, 3), mask=mask.shape), mask=mask)
    assert [node.result.dims for node in graph if node.op_type == "Where"] == [mask.shape]


@pytest.mark.parametrize(("size", "left"), [(4, ["Add"]), (1025, ["Resize", "CumSum", "Sin", "Add"])])
def test_positions_that_are_encoded_from_a_resized_constant_fold(size, left):
    def body(g, x):
        mask = g.Resize(np.ones((1, 1, 9, 9)), size=(size, size), mode="nearest")
        return g.Add(x, g.Sin(g.CumSum(mask, axis=2)))

    assert ops(fused(graph_of(body, x=(1, 1, size, size)))) == left
