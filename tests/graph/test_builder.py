from itertools import islice

import numpy as np
import pytest

from modelbuild import ModelError
from modelbuild.base import limits
from modelbuild.graph import Builder, QuantParams, Source, decompositions
from modelbuild.graph.examples import example
from modelbuild.graph.folding import FOLDABLE
from tests.support.graphs import assert_close, feeds_for, graph_of, ops, run_graph, weights


@pytest.mark.parametrize("op", sorted(FOLDABLE))
def test_folding_gives_what_onnxruntime_computes(op):
    graph = example(op)
    feeds = feeds_for(graph)
    g = Builder()
    known = {value: g.constant(feeds[value.label]) for value in graph.feeds}
    for node in graph:
        results = g.repeat(node, *(known.get(value, value) for value in node.operands))
        known |= dict(zip(node.results, results, strict=True))
    assert_close({value.label: known[value].array for value in graph.fetches}, run_graph(graph, feeds))


def test_integer_division_truncates():
    assert Builder().Div(np.array([7, -7]), np.array([2, 2])).array.tolist() == [3, -3]


def test_a_bare_number_takes_the_type_beside_it():
    g = Builder()
    assert g.Add(g.input("x", [2], "int32"), 1).element == np.int32


def test_what_is_folded_from_one_weight_is_shared():
    g = Builder()
    weight = g.constant(weights(3, 4))
    assert g.Transpose(weight, perm=(1, 0)) is g.Transpose(weight, perm=(1, 0))


def test_a_grid_follows_its_axis():
    g = Builder()
    quant_params = QuantParams(np.float32([0.5, 0.25, 2]), np.zeros(3, np.int8), axis=1)
    codes = np.arange(6, dtype=np.int8).reshape(2, 3)
    moved = g.Reshape(
        g.Transpose(g.constant(quant_params.dequantize(codes), quant_params=quant_params), perm=(1, 0)), shape=(1, 3, 2)
    )
    assert (moved.quant_params.quantize(moved.array) == codes.T).all()
    assert g.Reshape(moved, shape=[6]).quant_params is None


@pytest.mark.parametrize(
    "body",
    [
        lambda g, x: g.Reshape(g.Reshape(x, shape=[24]), shape=x.dims),
        lambda g, x: g.Transpose(g.Transpose(x, perm=(1, 2, 0)), perm=(2, 0, 1)),
        lambda g, x: g.Slice(x, axes=[-1], starts=[-9], ends=[2**63 - 1]),
        lambda g, x: g.Concat(x, decompositions.cut(g, x, 1, 2, 2), axis=1),
        lambda g, x: g.Cast(g.Pad(g.Tile(x, repeats=[1] * 3), pads=[0] * 6), to="float32"),
    ],
)
def test_nodes_that_do_nothing_are_not_made(body):
    assert ops(graph_of(lambda g, x: g.Relu(body(g, x)), x=(2, 3, 4))) == ["Relu"]


@pytest.mark.parametrize("bounds", [(None, None, -1), (3, 0, -2), (-2, None, 1), (1, 99, 3), (4, 3, -5)])
def test_a_canonical_slice_means_the_same_again(bounds):
    start, end, step = bounds
    given = {"starts": [-1 if start is None else start], "ends": [99 * step if end is None else end], "steps": [step]}
    graph = graph_of(lambda g, x: g.Slice(x, axes=[0], **given), x=(5,))
    (node,) = graph
    assert Builder().repeat(node, np.arange(5))[0].array.tolist() == list(range(5))[slice(*bounds)]
    assert run_graph(graph, {"x": np.arange(5, dtype=np.float32)})["y"].tolist() == list(range(5))[slice(*bounds)]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (lambda g, x: g.Add(x, weights(5)), "do not broadcast"),
        (lambda g, x: decompositions.conv(g, x, g.constant(weights(4, 2, 1, 1))), "does not fit"),
        (lambda g, x: g.MaxPool(x, kernel_shape=(9, 9)), "larger than its input"),
        (lambda g, x: g.Reshape(x, shape=[7]), "cannot be reshaped"),
        (lambda g, x: g.Softmax(x, axis=4), "out of range"),
        (lambda g, x: g.Gather(x, [3], axis=1), "outside"),
        (lambda g, x: g.Tile(x, repeats=[1 << 30, 1, 1, 1]), "past the limit"),
        (lambda g, x: g.Tile(np.zeros((1, 1)), repeats=[1 << 20, 1 << 20]), "past the limit"),
        (lambda g, x: x.array, "known at build time"),
    ],
)
def test_a_malformed_node_is_refused_with_its_reason(body, words):
    with pytest.raises(ModelError, match=words):
        graph_of(body, x=(1, 3, 4, 4))


def test_the_node_count_is_limited(monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 2)
    with pytest.raises(ModelError, match="limit of 2 nodes"):
        graph_of(lambda g, x: g.Exp(g.Exp(g.Exp(x))), x=[1])


def test_each_output_is_a_result_of_its_own():
    graph = graph_of(lambda g, x: [x, y := g.Relu(x), y, g.constant([1.0])], x=[2])
    assert ops(graph) == ["Relu", "Identity", "Identity", "Identity"]
    assert list(run_graph(graph, feeds_for(graph))) == ["y0", "y1", "y2", "y3"]


def test_a_generated_name_never_meets_a_source_name():
    g = Builder()
    g.sources = (Source("a", "Relu"),)
    assert g.Relu(g.input("a~1", [1])).label == "a~2"


def test_a_moved_node_is_in_the_graph_once():
    graph = graph_of(lambda g, x: [g.Relu(x), g.Tanh(x), g.Neg(x)], x=(2,))
    relu, _, neg = graph
    graph.move_before(relu, neg)
    assert ([node.op_type for node in islice(graph, 5)], len(graph)) == (["Neg", "Relu", "Tanh"], 3)
