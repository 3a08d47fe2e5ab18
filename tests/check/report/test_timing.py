import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from modelbuild.check.report import timing
from modelbuild.runtime import running
from modelbuild.runtime.manifest import Manifest


@pytest.mark.parametrize(
    ("target", "options", "reason"),
    [
        *((target, {}, "only simulated here") for target in ("netdef", "barracuda", "hexagon", "qnn")),
        ("litert", {"runtime": "gpu"}, "built for a GPU"),
    ],
)
def test_only_a_real_runtime_on_its_own_processor_is_timed(target, options, reason):
    assert timing.time_artifact(Path("never read"), Manifest(target, options, [], []), {}) == reason


def test_runs_that_do_not_get_their_core_are_called_busy(monkeypatch):
    monkeypatch.setattr(running, "load", lambda *_: SimpleNamespace(run=lambda feeds: time.sleep(0.06)))
    measured = timing.time_artifact(Path("m.onnx"), Manifest("onnx", {}, [], []), {})
    assert (measured.was_busy, measured.runs) == (True, 5)
    assert timing.Times("here", {"model": "needs its framework"}, {"m.onnx": measured}).was_busy
