import sys
from pathlib import Path

import pytest

from modelbuild.execution import processes


@pytest.mark.parametrize("is_changed", [False, True])
def test_a_process_started_ahead_is_used_only_if_nothing_has_changed_since(monkeypatch, is_changed):
    monkeypatch.setattr(processes, "_ahead", {})
    processes.start_ahead(sys.executable, 1, Path.cwd())
    (early,) = processes._ahead.values()
    if is_changed:
        monkeypatch.setenv("SET_BY_AN_SCONSCRIPT", "1")
    taken = processes.take(sys.executable, 1)
    assert (taken is early) != is_changed
    for process in {early, taken}:  # one that is never told what to load ends quietly with its driver
        assert process.communicate() == (b"", None)
        assert process.returncode == 0
