"""Each rewrite against the node that it replaces."""

import itertools

import numpy as np
import pytest

from modelbuild.base.errors import ModelError
from modelbuild.graph import Builder
from modelbuild.graph.builder import as_values
from modelbuild.graph.examples import example
from modelbuild.graph.operators.spatial import RESIZE_COORDINATES, RESIZE_ROUNDINGS
from modelbuild.lowering.rewrites import STANDARD, convolutions, movement, pools, ranks, resizing
from tests.support.graphs import assert_close, feeds_for, graph_of, run_graph, weights


def assert_exact(rewrite, graph, feeds=None):
    feeds = feeds or feeds_for(graph)
    wanted = run_graph(graph, feeds)
    node = graph.fetches[0].producer
    g = Builder(graph, after=node)
    for old, new in zip(node.results, as_values(rewrite(g, *node.operands, **node.attrs)), strict=True):
        g.replace(old, new)
    g.finish()
    assert node.graph is None
    assert_close(run_graph(graph, feeds), wanted)
    return graph


def one(op, dims, *constants, **attrs):
    return graph_of(lambda g, x: g.apply(op, x, *constants, **attrs), x=dims)


@pytest.mark.parametrize("op", sorted(STANDARD))
def test_standard_rewrites(op):
    assert_exact(STANDARD[op], example(op))


def test_round_takes_halves_to_even():
    halves = np.float32([-2.5, -1.5, -0.5, 0.49999997, 0.5, 1, 1.5, 2.5, 3.4, 3.6])
    assert_exact(STANDARD["Round"], one("Round", halves.shape), {"x": halves})


def test_softplus_does_not_overflow():
    assert_exact(STANDARD["Softplus"], one("Softplus", [2]), {"x": np.float32([-200, 200])})


def test_a_sum_of_integers_is_not_made_from_their_truncated_mean():
    graph = graph_of(lambda g, x: g.ReduceSum(g.Cast(x, to="int32"), axes=[0]), x=[3])
    with pytest.raises(ModelError, match="sum of integers"):
        assert_exact(STANDARD["ReduceSum"], graph)


GRU = [weights(1, 6, 4), weights(1, 6, 2), weights(1, 12), weights(1, 2, 2)]


@pytest.mark.parametrize(
    ("op", "dims", "constants", "attrs"),
    [
        ("CumSum", (2, 4, 3), [], {"axis": 1, "exclusive": True, "reverse": True}),
        ("DepthToSpace", (2, 8, 2, 3), [], {"blocksize": 2, "mode": "CRD"}),
        ("Gelu", (9,), [], {"approximate": "tanh"}),
        ("GRU", (3, 2, 4), GRU, {"linear_before_reset": False}),
        ("LeakyRelu", (9,), [], {"alpha": 2}),
        ("Pad", (-1, 3, 4), [], {"pads": (0, 1, 0, 0, 2, 3), "value": 2}),
        ("Pad", (-1, 3, 4), [], {"pads": (0, 1, 0, 0, 2, 3), "mode": "reflect"}),
    ],
)
def test_standard_rewrites_with_other_attributes(op, dims, constants, attrs):
    assert_exact(STANDARD[op], one(op, dims, *constants, **attrs))


WINDOW = {"strides": (2, 1), "pads": (2, 0, 1, 3), "dilations": (1, 2)}


@pytest.mark.parametrize(
    ("rewrite", "weight", "attrs"),
    [
        (convolutions.groups_to_slices, (6, 2, 3, 2), {**WINDOW, "group": 2}),
        (convolutions.groups_to_block_diagonal, (6, 2, 3, 2), {**WINDOW, "group": 2}),
        (convolutions.multiplier_to_gather, (12, 1, 3, 2), {**WINDOW, "group": 4}),
        (convolutions.multiplier_to_shuffle, (12, 1, 3, 2), {**WINDOW, "group": 4}),
        (convolutions.dilation_to_zeros, (3, 4, 3, 2), WINDOW),
        (convolutions.dilation_to_batches, (3, 4, 3, 2), {"pads": (2, 0, 1, 3), "dilations": (3, 2)}),
        (convolutions.pads_to_pad, (3, 4, 3, 2), WINDOW),
    ],
)
def test_convolutions(rewrite, weight, attrs):
    assert_exact(rewrite, one("Conv", (-1, 4, 7, 6), weights(*weight), weights(weight[0]), **attrs))


@pytest.mark.parametrize("dilations", [(1, 1), (1, 2)])
@pytest.mark.parametrize(
    "rewrite",
    [
        convolutions.groups_to_slices,
        convolutions.groups_to_block_diagonal,
        convolutions.dilation_to_zeros,
        convolutions.crops_to_slice,
        convolutions.output_padding_to_zeros,
        convolutions.transposed_to_conv,
    ],
)
def test_transposed_convolutions(rewrite, dilations):
    attrs = {"strides": (3, 2), "pads": (3, 0, 0, 1), "output_padding": (2, 0), "dilations": dilations, "group": 2}
    assert_exact(rewrite, one("ConvTranspose", (2, 4, 3, 4), weights(4, 3, 3, 2), weights(6), **attrs))


@pytest.mark.parametrize(
    ("rewrite", "op"),
    [
        (pools.max_pads_to_pad, "MaxPool"),
        (pools.max_by_slices, "MaxPool"),
        (pools.average_pads_to_pad, "AveragePool"),
        (pools.average_by_conv, "AveragePool"),
    ],
)
def test_pools(rewrite, op):
    assert_exact(
        rewrite, one(op, (2, 3, 7, 6), kernel_shape=(3, 2), strides=(2, 1), pads=(2, 0, 1, 1), dilations=(1, 2))
    )


MODES = [{"mode": "nearest", "rounding": rounding} for rounding in RESIZE_ROUNDINGS]
MODES += [{"mode": "linear"}, {"mode": "cubic"}, {"mode": "cubic", "cubic_a": -0.5, "exclude_outside": True}]


@pytest.mark.parametrize(("mode", "coordinates"), list(itertools.product(MODES, RESIZE_COORDINATES)))
@pytest.mark.parametrize("size", [{"size": (12, 3)}, {"size": (7, 1), "scales": (1.5, 0.3)}])
def test_resizing(size, mode, coordinates):
    assert_exact(resizing.resize_by_gather, one("Resize", (1, 2, 5, 6), coordinates=coordinates, **size, **mode))


def test_spellings_of_one_resize_are_told_from_others():
    (node,) = one("Resize", (1, 1, 3, 3), size=(6, 6), mode="nearest", rounding="round_prefer_floor")
    assert resizing.resizes_alike((3, 3), node.attrs, mode="nearest", coordinates="asymmetric")
    assert not resizing.resizes_alike((3, 3), node.attrs, mode="nearest", coordinates="align_corners")


@pytest.mark.parametrize(
    ("rewrite", "op", "constants", "attrs"),
    [
        (movement.slice_by_gather, "Slice", [], {"axes": (1, 3), "starts": (1, -1), "ends": (8, -9), "steps": (3, -1)}),
        (movement.crd_by_shuffle, "DepthToSpace", [], {"blocksize": 2, "mode": "CRD"}),
        (movement.along_last_axis, "Softmax", [], {"axis": 1}),
        (movement.along_last_axis, "ArgMax", [], {"axis": 2}),
    ],
)
def test_movement(rewrite, op, constants, attrs):
    assert_exact(rewrite, one(op, (2, 8, 3, 4), *constants, **attrs))


@pytest.mark.parametrize(
    ("op", "constants", "attrs"),
    [
        ("Add", [weights(2, 1, 2, 1, 2, 1)], {}),
        ("Mul", [weights(3, 2, 1)], {}),
        ("Gather", [[[1, 0]]], {"axis": 3}),
        ("LayerNormalization", [weights(2, 3), weights(2, 3)], {"axis": 4, "epsilon": 0.1}),
        ("MatMul", [weights(3, 1, 1, 3, 4)], {}),
        ("Pad", [], {"pads": (0, 1, 0, 0, 1, 0, 0, 0, 0, 2, 1, 0), "mode": "edge"}),
        ("ReduceMean", [], {"axes": (1, 2, 4)}),
        ("Slice", [], {"axes": (1, 5), "starts": (1, 0), "ends": (3, 2)}),
        ("Split", [], {"axis": 3, "sizes": (1, 2)}),
        ("Tile", [], {"repeats": (1, 2, 1, 1, 2, 1)}),
        ("Transpose", [], {"perm": (5, 3, 1, 4, 2, 0)}),
        ("Transpose", [], {"perm": (0, 2, 4, 1, 5, 3)}),
    ],
)
def test_six_axes_on_four(op, constants, attrs):
    graph = assert_exact(ranks.fewer_axes, one(op, (2, 3, 2, 3, 2, 3), *constants, **attrs))
    assert all(node.result.rank <= 4 for node in graph if node.op_type not in ("Reshape", "Tile"))
