import subprocess
import sys

import pytest

from modelbuild.base.errors import ModelError
from modelbuild.frontends.table import Readers
from tests.support.project import CHECKOUT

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


def test_only_the_attributes_that_reach_a_reader_are_decoded():
    assert reads.read(None, "Echo", ["x"], {"needed": "2", "hint": "no number"}, int) == ["x", None, 2, 1]


@pytest.mark.parametrize(
    "ask",
    [
        lambda table: "Rare" in table,
        lambda table: table.objection("Rare", []) is None,
        lambda table: table.read(None, "Rare", [], {}) == ["rare"],
        lambda table: table.operators == ["Rare", "Usual"],
        lambda table: table.extended(reads).operators == ["Curious", "Echo", "Rare", "Usual"],
    ],
)
def test_the_less_usual_readers_are_registered_once_they_are_needed(ask):
    table, calls = Readers(), []
    table("Usual")(lambda g: 1)
    table.complete_with(lambda: calls.append(table("Rare")(lambda g: ["rare"])))
    assert table.extended(Readers()).read(None, "Usual", [], {}) == [1]
    assert not calls
    assert ask(table)
    assert "Unknown" not in table
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("frontend", "table", "op"),
    [("onnx", "reads", "LSTM"), ("tensorflow", "reads", "BlockLSTM"), ("tensorflow", "reads_complex", "Add")],
)
def test_a_new_process_finds_a_less_usual_reader(frontend, table, op):
    script = f"from modelbuild.frontends.{frontend}.readers import {table}\nassert {op!r} in {table}"
    assert subprocess.run([sys.executable, "-c", script], cwd=CHECKOUT, check=False).returncode == 0
