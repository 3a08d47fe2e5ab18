"""An object in a process of its own."""

import signal
import sys
from importlib import import_module

import pytest

from modelbuild.base.isolated import Crashed, Isolated

_SERVED = """
import os, signal

class Unknown(Exception):
    pass

class Counter:
    count = 0

    def add(self, step):
        print("chatter", flush=True)
        self.count += step
        return self.count

    def fail(self):
        raise Unknown("of a class that the caller lacks")

    def crash(self):
        os.kill(os.getpid(), signal.SIGTERM)
"""


@pytest.fixture
def counter(tmp_path, monkeypatch):
    (tmp_path / "served_counter.py").write_text(_SERVED)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "served_counter", raising=False)
    isolated = Isolated(import_module("served_counter").Counter)
    yield isolated
    isolated.close()


def test_it_keeps_its_state_and_its_prints_to_itself(counter, capfd):
    assert [counter.call("add", 2), counter.call("add", 3)] == [2, 5]
    assert (counter.log, capfd.readouterr()) == ("chatter\n" * 2, ("", ""))


def test_errors_come_back_and_it_goes_on(counter):
    with pytest.raises(TypeError, match="unsupported operand"):
        counter.call("add", "two")
    with pytest.raises(RuntimeError, match="of a class that the caller lacks"):
        counter.call("fail")
    assert counter.call("add", 1) == 1


def test_a_crash_gives_its_status_each_time(counter):
    for method in ("crash", "add"):
        with pytest.raises(Crashed) as raised:
            counter.call(method)
        assert raised.value.status == -signal.SIGTERM
