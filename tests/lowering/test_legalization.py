import numpy as np
import pytest

from modelbuild import ModelError
from modelbuild.base.mentions import Language, spoken
from modelbuild.graph import Source
from modelbuild.lowering.legalization import LegalizationRules, lower
from modelbuild.targets.netdef.spec import SPEC
from modelbuild.targets.protocol import Target
from tests.support.graphs import graph_of, ops


def taking(*taken):
    limits = LegalizationRules()
    limits.take(*taken)
    return limits


def chain(*names):
    def body(g, x):
        for index, name in enumerate(names):
            g.sources = (Source(f"node{index}", name),)
            x = g.name(g.apply(name, x)[0], f"tensor{index}")
        return x

    return graph_of(body, x=[3])


def test_rewrites_go_on_until_all_is_taken_and_names_survive():
    graph = lower(chain("Swish", "Abs"), taking("Sigmoid", "Mul", "Max"), runtime="Tiny")
    assert ops(graph) == ["Sigmoid", "Mul", "Mul", "Max"]
    assert [node.result.label for node in graph if not node.result.is_anonymous] == ["tensor0", "y"]


def test_all_refused_nodes_are_named_as_the_source_has_them_with_where_to_cut():
    with pytest.raises(ModelError) as raised:
        lower(chain("Tanh", "Gelu", "Tanh", "Log", "Log"), taking("Tanh", "Mul", "Add"), runtime="Tiny")
    assert spoken(str(raised.value), Language.KEYWORDS).splitlines()[1:] == [
        "  Gelu 'node1': Tiny has no Erf, and no exact form of it",
        "  Log 'node3', 'node4': Tiny has no Log, and no exact form of it",
        "Cut the model with outputs=['tensor0'] and compute the rest in the app, or choose another target.",
    ]


def test_rewrites_that_go_round_end_in_a_refusal():
    limits = LegalizationRules()
    limits.rewrite("Tanh", lambda g, x: g.Tanh(x))
    with pytest.raises(ModelError, match="no rewrite brings"):
        lower(chain("Tanh"), limits, runtime="Tiny")


def test_a_target_lists_what_its_legalization_does():
    limits = taking("Mul", "Sigmoid")
    target = Target(SPEC, None, lambda graph, options: lower(graph, limits, runtime="Tiny"))
    listed = target.operators(SPEC.options())
    assert listed == {"Mul": "native", "Neg": "rewritten", "Sigmoid": "native", "Swish": "rewritten"}


def test_a_long_recurrence_is_refused_before_it_is_unrolled():
    def body(g, x):
        return g.apply("LSTM", x, *(np.zeros(dims) for dims in [(1, 8, 2), (1, 8, 2), (1, 16), *[(1, 1, 2)] * 2]))[1]

    graph = graph_of(body, x=(10**6, 1, 2))
    with pytest.raises(ModelError, match=r"LSTM .*1,000,000 steps are past the limit of 10,000 iterations"):
        lower(graph, taking("Reshape", "Slice"), runtime="Tiny")
    assert len(graph) == 1
