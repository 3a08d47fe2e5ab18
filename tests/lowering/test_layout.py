import pytest

from modelbuild.fusion.passes import fuse
from modelbuild.graph import decompositions
from modelbuild.graph.shapes import TO_CHANNELS_FIRST, TO_CHANNELS_LAST
from modelbuild.graph.table import OPERATORS
from modelbuild.lowering.layout import channels_first, channels_last
from modelbuild.lowering.legalization import LegalizationRules, lower
from modelbuild.lowering.rewrites.ranks import beyond_rank_4
from tests.support.graphs import assert_close, feeds_for, graph_of, ops, run_graph, run_laid_out, weights
from tests.support.random_graphs import random_graph


def laid_out(graph, layout=channels_last, **options):
    feeds = feeds_for(graph)
    new = layout(graph, **options)
    assert_close(run_laid_out(new, feeds), run_graph(graph, feeds))
    return new


def conv(g, x):
    return decompositions.conv(g, x, g.constant(weights(4, x.dims[1], 3, 3)), pads=[1] * 4)


def nhwc_conv(g, x):
    return g.Transpose(conv(g, g.Transpose(x, perm=TO_CHANNELS_FIRST)), perm=TO_CHANNELS_LAST)


def test_a_classifier_needs_no_transpose():
    def body(g, x):
        y = g.Mul(conv(g, x), weights(4, 1, 1))
        y = g.Concat(y, g.Mul(y, g.ReduceMean(y, axes=(2, 3))), axis=1)
        return decompositions.dense(g, g.Relu(decompositions.flatten(g, y)), g.constant(weights(3, 8 * 5 * 6)))

    graph = laid_out(graph_of(body, x=(-1, 3, 5, 6)))
    assert "Transpose" not in ops(graph)
    assert graph.feeds[0].origin == ((-1, 3, 5, 6), TO_CHANNELS_LAST)


def test_dense_layers_absorb_the_layout_through_a_chain_of_any_length():
    def body(g, x):
        y = decompositions.flatten(g, conv(g, x))
        for _ in range(1100):
            y = g.Neg(y)
        return decompositions.dense(g, y, g.constant(weights(3, 4 * 2 * 2)))

    assert "Transpose" not in ops(channels_last(graph_of(body, x=(1, 3, 2, 2))))


def test_a_detection_head_needs_no_transpose():
    def body(g, x):
        return g.Reshape(g.Transpose(conv(g, x), perm=TO_CHANNELS_LAST), shape=(1, 60, 2))

    assert ops(laid_out(graph_of(body, x=(1, 3, 5, 6)))) == ["Conv", "Reshape"]


def test_an_input_that_only_joins_an_image_is_one_too():
    assert ops(laid_out(graph_of(lambda g, x, z: g.Add(z, conv(g, x)), x=(1, 3, 5, 6), z=(1, 4, 5, 6)))) == [
        "Conv",
        "Add",
    ]


def test_an_nhwc_source_keeps_transposes_only_at_its_ends_and_then_none():
    def body(g, x):
        y = g.name(g.Pad(nhwc_conv(g, x), pads=(0, 1, 0, 0, 0, 0, 2, 0)), "padded")
        return nhwc_conv(g, g.Add(y, weights(4)))

    core = laid_out(graph_of(body, x=(1, 5, 6, 3)), channels_first)
    assert ops(core) == ["Transpose", "Conv", "Pad", "Add", "Conv", "Transpose"]
    final = laid_out(core)
    assert ops(final) == ["Conv", "Pad", "Add", "Conv"]
    origins = [node.result.origin for graph in (core, final) for node in graph if node.result.label == "padded"]
    assert origins == [((1, 6, 8, 4), TO_CHANNELS_FIRST), ((1, 6, 8, 4), (0, 1, 2, 3))]


def test_state_goes_out_as_it_comes_in():
    graph = graph_of(lambda g, x: conv(g, x), x=(1, 4, 5, 6))
    graph.state = {"x": "y"}
    new = laid_out(graph, perms={"x": (0, 1, 3, 2)})
    assert new.feeds[0].dims == new.fetches[0].dims == (1, 4, 6, 5)


@pytest.mark.parametrize("seed", range(120))
def test_random_graphs_keep_their_numbers_through_fusion_layout_and_a_rank_limit(seed):
    graph = random_graph(seed, free_batch=seed % 3 == 0, length=10)
    feeds = feeds_for(graph)
    wanted = run_graph(graph, feeds)
    limits = LegalizationRules()
    limits.take(*OPERATORS)
    limits.guard(beyond_rank_4)
    graph = lower(channels_last(fuse(graph)), limits, runtime="a runtime of four axes")
    assert all(node.result.rank <= 4 for node in graph if node.op_type != "Reshape")
    assert_close(run_laid_out(graph, feeds), wanted, 1e-4)
