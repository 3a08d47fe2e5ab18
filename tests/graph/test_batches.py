import numpy as np
import pytest

from modelbuild import ModelError
from modelbuild.graph import decompositions
from modelbuild.graph.batches import bind_batch, reshape_target, shape_of, sizes_in
from tests.support.graphs import assert_close, feeds_for, graph_of, ops, run_graph


def batch_of(g, x):
    return g.Gather(shape_of(x), [0], axis=0)


def test_shape_arithmetic_keeps_the_batch_free():
    def body(g, x):
        shape = g.Concat(g.Mul(batch_of(g, x), 3), [-1], axis=0)
        return g.Reshape(x, shape=reshape_target(x, shape, zero_copies=False))

    graph = graph_of(body, x=(-1, 3, 4))
    assert ops(graph) == ["Reshape"]
    assert run_graph(graph, feeds_for(graph, batch=5))["y"].shape == (15, 4)


def test_sizes_that_do_not_depend_on_the_batch_are_constants():
    graph = graph_of(lambda g, x: g.Mul(x, g.Cast(g.Gather(shape_of(x), 1, axis=0), to="float32")), x=(-1, 3))
    assert next(iter(graph)).operands[1].scalar == 3


@pytest.mark.parametrize(
    "body",
    [
        lambda g, x: sizes_in(g.Add(batch_of(g, x), 1)),
        lambda g, x: g.Div(x, g.Cast(batch_of(g, x), to="float32")),
        lambda g, x: decompositions.cut(g, x, 0, 0, 1),
        lambda g, x: g.MatMul(x, g.Transpose(x, perm=(1, 0))),
    ],
)
def test_what_cannot_keep_the_batch_free_is_refused(body):
    with pytest.raises(ModelError, match="dynamic batch"):
        graph_of(body, x=(-1, 3))


def test_a_filled_tensor_follows_the_batch_even_past_nan():
    graph = graph_of(lambda g, x: decompositions.broadcast_to(g, g.constant([1.0, 2.0]), (-2, 2)), x=(-1, 3))
    assert run_graph(graph, {"x": np.full((3, 3), np.nan, np.float32)})["y"].tolist() == [[1, 2]] * 6


def test_a_resize_reads_the_same_cells_with_a_free_batch():
    graph = graph_of(lambda g, x: g.Resize(x, size=(3, 44), mode="nearest", coordinates="asymmetric"), x=(-1, 1, 6, 14))
    feeds = feeds_for(graph, batch=1)
    assert_close(run_graph(graph, feeds), run_graph(bind_batch(graph), feeds))


def test_binding_the_batch_folds_what_followed_it():
    graph = graph_of(
        lambda g, x: g.Concat(x, decompositions.broadcast_to(g, g.constant(1.0), (-1, 2)), axis=1), x=(-1, 3)
    )
    bound, feeds = bind_batch(graph), feeds_for(graph, batch=1)
    assert ops(bound) == ["Concat"]
    assert_close(run_graph(bound, feeds), run_graph(graph, feeds))
