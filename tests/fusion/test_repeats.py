"""Upsampling spelt with Tile, and slices that undo a Concat."""

import pytest

from modelbuild.fusion import repeats
from modelbuild.graph import decompositions
from modelbuild.graph.rules import apply_rules
from modelbuild.graph.shapes import with_size
from tests.support.graphs import assert_close, feeds_for, graph_of, ops, run_graph


def ops_after_rules(body, **shapes):
    graph = graph_of(body, **shapes)
    feeds = feeds_for(graph)
    wanted = run_graph(graph, feeds)
    apply_rules(graph, repeats.RULES)
    assert_close(run_graph(graph, feeds), wanted, tolerance=0)
    return [op for op in ops(graph) if op != "Transpose"]


def repeated(g, x, axis, times, *, whole=False):
    """Each entry along the axis several times over, or with `whole`, the whole axis."""
    spread = decompositions.unsqueeze(g, x, [axis + (not whole)])
    copies = g.Tile(spread, repeats=with_size((1,) * spread.rank, axis + (not whole), times))
    return g.Reshape(copies, shape=with_size(x.dims, axis, x.dims[axis] * times))


@pytest.mark.parametrize("axes", [(1, 2), (2, 1), (2, 3), (3, 2)])
def test_repeated_rows_and_columns_are_a_resize(axes):
    def body(g, x):
        return repeated(g, repeated(g, x, axes[0], 2), axes[1], 3)

    assert ops_after_rules(body, x=(-1, 3, 4, 5)) == ["Resize"]


def test_one_tile_of_both_axes_is_a_resize():
    def body(g, x):
        return g.Reshape(g.Tile(decompositions.unsqueeze(g, x, [2, 4]), repeats=(1, 1, 2, 1, 2, 1)), shape=(1, 6, 8, 5))

    assert ops_after_rules(body, x=(1, 3, 4, 5)) == ["Resize"]


@pytest.mark.parametrize(("axes", "whole"), [((1, 2), True), ((1, 3), False), ((0, 1), False)])
def test_other_repeats_stay(axes, whole):
    def body(g, x):
        return repeated(g, repeated(g, x, axes[0], 2, whole=whole), axes[1], 2)

    assert "Resize" not in ops_after_rules(body, x=(2, 3, 4, 5))


@pytest.mark.parametrize(
    ("cut", "left"),
    [((1, 2, 5), ["Tanh"]), ((1, 2, 4), None), ((1, 1, 5), None), ((1, 2, 5, 2), None), ((0, 2, 5), None)],
)
def test_only_a_slice_that_is_one_operand_undoes_a_concat(cut, left):
    def body(g, a, b):
        return decompositions.cut(g, g.Concat(a, g.Tanh(b), axis=1), *cut)

    assert ops_after_rules(body, a=(6, 2), b=(6, 3)) == (left or ["Tanh", "Concat", "Slice"])
