import pytest

from modelbuild.lowering.non_finite import keep_non_finite
from tests.support.graphs import graph_of, ops, weights


def layer(g, x):
    return g.Gemm(x, weights(4, 4), weights(4))


def guards(body):
    graph = graph_of(body, x=(2, 4))
    return ops(keep_non_finite(graph, runtime="Tiny", lose_nan={"Relu", "Max"}, lose_infinity={"ReduceMax"})).count(
        "Where"
    )


@pytest.mark.parametrize(
    "body",
    [
        lambda g, x: g.Relu(x),
        lambda g, x: g.Relu(layer(g, g.Log(x))),
        lambda g, x: g.Max(layer(g, x), layer(g, g.Neg(x))),
        lambda g, x: g.Relu(g.Div(x, g.Sqrt(g.Add(g.ReduceMean(g.Mul(x, x), axes=[1]), 1e-5)))),
        lambda g, x: g.ReduceMax(g.Log(g.Add(g.Abs(layer(g, x)), 1e-6)), axes=[1]),
    ],
)
def test_ordinary_models_get_no_guard(body):
    assert guards(body) == 0


@pytest.mark.parametrize(
    "body",
    [
        lambda g, x: g.Relu(g.Sqrt(x)),
        lambda g, x: g.Max(x, layer(g, x)),
        lambda g, x: g.Equal(*[g.Relu(layer(g, x))] * 2),
        lambda g, x: g.ReduceMax(g.Log(g.Abs(layer(g, x))), axes=[1]),
    ],
)
def test_a_kernel_that_nan_or_infinity_can_reach_is_guarded(body):
    assert guards(body) == 1
