from concurrent.futures import ThreadPoolExecutor

import pytest

from modelbuild.execution.interpreter import Interpreter
from modelbuild.execution.pool import Pool
from tests.support.waiting import until

STAGE = """
import time
from modelbuild.base.parallel import thread_count

def run(began=None, await_=None):
    counts = [thread_count()]
    if began:
        began.touch()
    while await_ and not await_.exists():
        time.sleep(0.01)
    return [*counts, thread_count()]
"""


@pytest.fixture
def threads_of(tmp_path, monkeypatch):
    """Runs a step in a pool of 8 workers on 6 cores, and returns its threads at its start and at its end."""
    (tmp_path / "counting.py").write_text(STAGE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("modelbuild.execution.pool.cores", lambda: 6)
    pool = Pool(Interpreter.current(), 8)

    def run(**files):
        files = {key: str(tmp_path / name) for key, name in files.items()}
        call = {"module": "counting", "files": files, "options": {}, "traceback": True, "verbose": False}
        return pool.perform(call)["notes"]

    yield run
    pool.close()


def test_the_steps_that_are_running_share_the_cores(tmp_path, threads_of):
    with ThreadPoolExecutor() as callers:
        first = callers.submit(threads_of, began="first", await_="go")
        until((tmp_path / "first").exists)
        assert threads_of() == [3, 3]
        (tmp_path / "go").touch()
    assert first.result()[0] == 6
    assert threads_of() == [6, 6]


def test_the_users_thread_count_holds(threads_of, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert threads_of() == [2, 2]
