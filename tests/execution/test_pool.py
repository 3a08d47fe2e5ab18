import pytest

from modelbuild.execution.call import Preload
from modelbuild.execution.interpreter import Interpreter
from modelbuild.execution.pool import Pool
from tests.support.waiting import until

STAGE = """
import os
told = []
preload = told.append

def run(target=None):
    return [os.getpid(), told]
"""


@pytest.fixture
def pool(tmp_path, monkeypatch):
    for name in ("first", "second", "third", "fourth", "fifth"):
        (tmp_path / f"{name}.py").write_text(STAGE)
    (tmp_path / "broken.py").write_text("raise ValueError('at import')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("modelbuild.execution.pool.cores", lambda: 2)
    pool = Pool(Interpreter.current(), 1)
    yield pool
    pool.close()


def outcome_of(pool, module, **options):
    return pool.perform({"module": module, "files": {}, "options": options, "traceback": False, "verbose": False})


def warmed(pool, *stages):
    pool.warm_up(stages)
    until(lambda: not pool._starting)


def test_a_step_goes_to_the_worker_that_has_imported_its_stage(pool):
    warmed(pool, Preload("first"), Preload("second"), Preload("third", "netdef"), Preload("fourth"), Preload("fifth"))
    one, told_first = outcome_of(pool, "first")["notes"]
    assert told_first == [None]
    assert outcome_of(pool, "second")["notes"] == [one, []]
    other, told_third = outcome_of(pool, "third", target="netdef")["notes"]
    assert (other != one, told_third) == (True, ["netdef"])
    assert outcome_of(pool, "first")["notes"][0] == one
    assert outcome_of(pool, "fourth")["notes"][0] == other


def test_one_core_gets_one_worker(pool, monkeypatch):
    monkeypatch.setattr("modelbuild.execution.pool.cores", lambda: 1)
    warmed(pool, Preload("first"), Preload("second"))
    assert outcome_of(pool, "first")["notes"][0] == outcome_of(pool, "second")["notes"][0]


def test_a_stage_that_cannot_be_imported_fails_its_own_step_alone(pool):
    warmed(pool, Preload("first"), Preload("broken"), Preload("second"))
    assert outcome_of(pool, "second")["notes"][1] == [None]
    assert "at import" in outcome_of(pool, "broken")["error"]
