import numpy as np
import pytest

from modelbuild import ModelError
from modelbuild.graph.intervals import Intervals
from modelbuild.graph.structure import GraphMetadata
from modelbuild.lowering.integers import exact_integers
from tests.support.graphs import ops, weights
from tests.support.unusual_graphs import in_numpy, random_integer_graph, random_non_finite_graph, typed_graph

IDS = np.zeros((2, 8), np.int64)
TABLE = weights(100, 4)


def remainder(g, x, divisor):
    return g.Sub(x, g.Mul(g.Div(x, divisor), divisor))


def lowered(body, x=IDS, **facts):
    graph = typed_graph(body, x=x)
    graph.metadata = GraphMetadata(**facts)
    return exact_integers(graph, runtime="Tiny")


SAFE = {
    "embedding": lambda g, x: g.Gather(TABLE, x, axis=0),
    "counter": lambda g, x: g.Add(x, 1),
    "mask_length": lambda g, x: g.ReduceSum(x, axes=[1]),
    "positions": lambda g, x: g.Gather(TABLE, g.Add(g.Mul(g.CumSum(x, axis=1), x), 1), axis=0),
    "flat_index": lambda g, x: g.Gather(TABLE, g.Add(g.Mul(x, 1000), g.Mul(x, 10)), axis=0),
    "product_as_float": lambda g, x: g.Cast(g.Mul(x, 10000), to="float32"),
    "two_masks": lambda g, x: g.Cast(g.Mul(x, g.Neg(x)), to="float32"),
    "remainder": lambda g, x: g.Mul(remainder(g, x, 61), 1003),
    "clamped": lambda g, x: g.Mul(g.Min(g.Max(x, 0), 1000), 1000),
    "open_clamp": lambda g, x: g.Min(x, np.iinfo(np.int64).max),
    "bounded_by_its_table": lambda g, x: g.Add(g.Mul(x, 1000), g.ArgMax(g.Gather(TABLE[:, 0], x, axis=0), axis=1)),
    "argmax": lambda g, x: g.Mul(g.ArgMax(x, axis=1), 100000),
    "sentinel": lambda g, x: g.Where(g.Less(x, 0), -(2**31), x),
}
UNSAFE = {
    "hash": ("Mul", lambda g, x: g.Gather(TABLE, remainder(g, g.Add(g.Mul(x, 1000003), x), 61), axis=0)),
    "product": ("Mul", lambda g, x: g.Mul(x, x)),
    "power": ("Pow", lambda g, x: g.Pow(x, 3)),
    "large_constant": ("Equal", lambda g, x: g.Equal(x, 2**24 + 1)),
    "top_byte": ("Div", lambda g, x: g.Div(x, 2**24)),
    "cancelling": ("Mul", lambda g, x: g.Cast(g.Sub(g.Mul(x, 4097), g.Mul(x, 4096)), to="float32")),
    "int32_overflow": ("Mul", lambda g, x: g.Cast(g.Mul(g.Cast(x, to="int32"), 1000003), to="float32")),
    "unsigned": ("Sub", lambda g, x: g.Sub(g.Cast(g.Cast(x, to="uint8"), to="uint32"), 1)),
    "long_mean": ("ReduceMean", lambda g, x: g.ReduceMean(g.Min(g.Abs(x), 2**23), axes=[1])),
    "narrowed": ("Mul", lambda g, x: g.Cast(g.Cast(g.Mul(x, 10000), to="int32"), to="float32")),
    "long_sum": ("ReduceSum", lambda g, x: g.ReduceSum(g.Min(g.Abs(x), 2**23), axes=[1])),
}


@pytest.mark.parametrize("name", SAFE)
def test_ordinary_integers_are_left_as_they_are(name):
    assert ops(lowered(SAFE[name])) == ops(typed_graph(SAFE[name], x=IDS))


@pytest.mark.parametrize("name", UNSAFE)
def test_what_float32_could_get_wrong_is_refused_by_operator(name):
    op, body = UNSAFE[name]
    with pytest.raises(ModelError, match=rf"(?s)\n  {op} .*Tiny holds integers as float32.*input_ranges"):
        lowered(body)


def test_declared_ranges_prove_a_product_safe_or_not():
    assert ops(lowered(lambda g, x: g.Mul(x, x), input_ranges={"x": [0, 4096]})) == ["Mul"]
    with pytest.raises(ModelError, match="the result can reach 16,785,409"):
        lowered(lambda g, x: g.Mul(x, x), input_ranges={"x": [0, 4097]})
    with pytest.raises(ModelError, match="an operand reaches 4,000,000,000"):
        lowered(lambda g, x: g.Add(x, 1), input_ranges={"x": [0, 4e9]})


def test_a_cast_that_cannot_overflow_gets_no_wrap():
    graph = lowered(lambda g, x: g.Cast(g.Mul(g.Clip(x, low=0, high=1), 255), to="uint8"), weights(3))
    assert ops(graph) == ["Clip", "Mul", "Cast"]


@pytest.mark.parametrize("make", [random_integer_graph, random_non_finite_graph])
def test_intervals_hold_every_result(make):
    for seed in range(150):
        graph, feeds = make(seed)
        low, high = Intervals(graph)[graph.fetches[0]]
        result = in_numpy(graph, feeds)["y"]
        assert not ((result < low) | (result > high)).any(), seed
