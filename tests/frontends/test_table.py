import pytest

from modelbuild.base.errors import ModelError
from modelbuild.frontends.table import Readers

reads = Readers(on_request=["hint"])


@reads("Echo")
def echo(g, x, y=None, *, needed, optional=1):
    return [x, y, needed, optional]


@reads("Curious")
def curious(g, *, hint, op):
    return [hint[0], op]


def test_attributes_are_keywords_and_facts_reach_only_those_who_ask():
    assert reads.read(None, "Echo", ["x"], {"needed": 2, "hint": "h"}) == ["x", None, 2, 1]
    assert reads.read(None, "Curious", [], {"hint": "h"}) == ["h", "Curious"]


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "reason"),
    [
        ("Other", [], {}, "operator is not supported"),
        ("Echo", ["x"], {"needed": 1, "extra": 1}, "attribute 'extra' is not supported"),
        ("Echo", ["x"], {}, "lacks the attribute 'needed'"),
        ("Echo", [None, "y"], {"needed": 1}, "needs 1 input"),
        ("Echo", ["x", "y", "z"], {"needed": 1}, "at most 2"),
        ("Curious", [], {"hint": 5}, "malformed"),
    ],
)
def test_what_a_signature_does_not_take_is_refused(op, operands, attributes, reason):
    with pytest.raises(ModelError, match=reason):
        reads.read(None, op, operands, attributes)
