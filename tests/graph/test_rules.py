import numpy as np

from modelbuild.graph import Source
from modelbuild.graph.patterns import Constant, Each, Wildcard, op
from modelbuild.graph.rules import apply_rules, fuses
from tests.support.graphs import graph_of, ops, weights

x = Wildcard("x")


def after(pattern, body, **shapes):
    """The operators left when whatever matches becomes a Tanh."""
    graph = graph_of(body, **(shapes or {"a": (2, 3)}))
    apply_rules(graph, [fuses(pattern)(lambda g, x, **_: g.Tanh(x[0] if isinstance(x, list) else x))])
    return ops(graph)


def test_commutative_operands_match_either_way_round():
    assert after(op.Mul(x, op.Exp(x)), lambda g, a: g.Mul(g.Exp(a), a)) == ["Tanh"]
    assert after(op.Sub(x, op.Exp(x)), lambda g, a: g.Sub(g.Exp(a), a)) == ["Exp", "Sub"]


def test_a_wildcard_meets_one_value():
    assert after(op.Mul(x, op.Exp(x)), lambda g, a, b: g.Mul(a, g.Exp(b)), a=[2], b=[2]) == ["Exp", "Mul"]


def test_a_wildcard_meets_one_attribute():
    axis = Wildcard("axis")
    pattern = op.Softmax(op.Softmax(x, axis=axis), axis=axis)
    assert after(pattern, lambda g, a: g.Softmax(g.Softmax(a, axis=-1), axis=1)) == ["Tanh"]
    assert after(pattern, lambda g, a: g.Softmax(g.Softmax(a, axis=0), axis=1)) == ["Softmax", "Softmax"]


def test_a_number_matches_only_a_constant_filled_with_it():
    assert after(op.Add(x, 3), lambda g, a: g.Add(a, np.full(3, 3.0))) == ["Tanh"]
    assert after(op.Add(x, 3), lambda g, a: g.Add(a, [3.0, 3.1, 3.0])) == ["Add"]


def test_a_constant_that_broadcasts_the_result_is_not_lost():
    assert after(op.Add(x, Constant()), lambda g, a: g.Add(a, weights(4, 2, 3))) == ["Add"]


def test_an_inner_value_that_is_read_elsewhere_blocks_a_match_unless_shared():
    def body(g, a):
        return g.Neg(inner := g.Exp(a)), inner

    assert after(op.Neg(op.Exp(x)), body) == ["Exp", "Neg"]
    assert after(op.Neg(op.Exp(x).shared()), body) == ["Exp", "Tanh"]


def test_each_branch_must_match():
    pattern = op.Min(Each(op.Exp(x)))
    assert after(pattern, lambda g, a: g.Min(g.Exp(a), g.Exp(a))) == ["Tanh"]
    assert after(pattern, lambda g, a: g.Min(g.Exp(a), g.Log(a))) == ["Exp", "Log", "Min"]


def test_a_rule_that_declines_leaves_nothing_behind():
    graph = graph_of(lambda g, a: g.Exp(a), a=[2])
    assert not apply_rules(graph, [fuses(op.Exp(x))(lambda g, x: g.Neg(x) and None)])
    assert ops(graph) == ["Exp"]


def test_a_fused_node_keeps_the_name_and_all_the_sources():
    def body(g, a):
        for name in ("Exp", "Neg"):
            g.sources = (Source(name.lower(), name),)
            a = g.name(g.apply(name, a)[0], f"{name}:0")
        return g.Relu(a)

    graph = graph_of(body, a=[2])
    apply_rules(graph, [fuses(op.Neg(op.Exp(x)))(lambda g, x: g.Tanh(x))])
    fused = next(iter(graph))
    assert (fused.result.label, fused.sources) == ("Neg:0", (("exp", "Exp"), ("neg", "Neg")))
