"""ScatterElements and its rewrite, against a loop over the updates."""

import operator

import numpy as np
import pytest

from modelbuild.base.errors import ModelError
from modelbuild.graph import Builder
from modelbuild.graph.files.onnx_export import onnx_form
from modelbuild.graph.shapes import at_batch, with_size
from modelbuild.lowering.legalization import lower_nodes, standard_rewrite
from tests.support.graphs import ops, run_graph

COMBINE = {"none": lambda old, new: new, "add": operator.add, "mul": operator.mul, "max": max, "min": min}


def scatter_graph(dims, index_dims, axis, reduction, indices=None):
    g = Builder()
    x, updates = g.input("x", dims), g.input("updates", with_size(dims, axis, index_dims[axis]))
    at = g.input("indices", index_dims, np.int64) if indices is None else indices
    g.output(g.ScatterElements(x, at, updates, axis=axis, reduction=reduction), "y")
    return g.finish()


def rewritten(graph):
    return lower_nodes(graph, dict.fromkeys(graph, standard_rewrite("ScatterElements")), runtime="it")


def by_loop(x, indices, updates, axis, reduction):
    y = x.copy()
    for at, index in np.ndenumerate(np.broadcast_to(indices, updates.shape)):
        target = with_size(at, axis, index)
        with np.errstate(invalid="ignore"):
            y[target] = COMBINE[reduction](y[target], updates[at])
    return y


@pytest.mark.parametrize("reduction", COMBINE)
@pytest.mark.parametrize(
    ("dims", "index_dims", "axis", "constant"),
    [
        (dims, index_dims, axis, constant)
        for dims, index_dims, axis in [
            ((3, 2), (7, 2), 0),
            ((2, 4, 3), (1, 6, 1), 1),
            ((2, 3, 4, 2), (2, 1, 3, 1), 2),
            ((2, 3, 2, 2), (1, 4, 2, 1), 1),
            ((2, 4, 3), (2, 1, 1), 1),
            ((-1, 4, 3), (1, 3, 3), 1),
            ((-1, 4, 3), (-1, 3, 1), 1),
        ]
        for constant in ([False, True] if min(index_dims) > 0 else [False])
    ],
)
def test_with_duplicates_negative_indices_and_infinities(dims, index_dims, axis, constant, reduction):
    random = np.random.default_rng(0)
    indices = random.integers(-dims[axis], dims[axis], at_batch(index_dims, 2))
    pool = np.float32([*range(-4, 5), np.inf, -np.inf, *[np.nan] * (reduction not in ("max", "min"))])
    graph = scatter_graph(dims, index_dims, axis, reduction, indices if constant else None)
    feeds = {v.label: random.choice(pool, at_batch(v.dims, 2)) if v.is_float else indices for v in graph.feeds}
    wanted = by_loop(feeds["x"], indices, feeds["updates"], axis, reduction)
    np.testing.assert_array_equal(run_graph(graph, feeds)["y"], wanted)
    assert "ScatterElements" not in ops(rewritten(graph))
    np.testing.assert_array_equal(run_graph(graph, feeds)["y"], wanted)


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_only_positions_that_come_at_run_time_grow_quadratically(reduction):
    rewritten(scatter_graph((10_000, 2), (10_000, 1), 0, reduction, np.arange(10_000)[:, None] // 2))
    with pytest.raises(ModelError, match="matched with 10,000 updates, past the limit of 67,108,864 pairs"):
        rewritten(scatter_graph((10_000, 2), (10_000, 1), 0, reduction))


@pytest.mark.parametrize(
    ("rows", "op"), [([2, 0, -1], "ScatterND"), ([3, 0, -1], "ScatterElements"), (None, "ScatterElements")]
)
def test_only_distinct_rows_are_reduced_by_the_threads_of_scatter_nd(rows, op):
    graph = scatter_graph((4, 2), (3, 1), 0, "add", rows and np.array(rows)[:, None])
    (node,) = graph
    assert (onnx_form(node, 20).op or node.op_type) == op
    feeds = {v.label: np.ones(v.dims, v.element) for v in graph.feeds}
    wanted = by_loop(feeds["x"], np.array(rows or [1] * 3)[:, None], feeds["updates"], 0, "add")
    np.testing.assert_array_equal(run_graph(graph, feeds)["y"], wanted)
