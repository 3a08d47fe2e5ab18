"""Waiting for other processes, with no fixed sleep."""

import os
import socket
import time
from pathlib import Path


def until(condition, seconds=90):
    """The condition's first true value. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def is_running(pid):
    """A zombie is not: in a container, nothing may ever reap an orphan."""
    try:
        os.kill(pid, 0)
        status = Path(f"/proc/{pid}/stat")
        return not (status.exists() and status.read_text().rpartition(") ")[2].startswith("Z"))
    except (ProcessLookupError, FileNotFoundError):
        return False


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Gate:
    """Holds up a toy stage whose model has the line `order(stage)`."""

    def __init__(self, folder):
        self._flag = folder / "gate"
        self._armed = folder / "gate.armed"
        self._armed.touch()

    def order(self, stage):
        return f"{stage}: wait {self._flag}"

    def await_stage(self):
        """The id of the process that is held up. Later ones pass freely."""
        until(self._flag.exists)
        self._armed.unlink()
        return int(self._flag.read_text())

    def release(self):
        self._flag.unlink()
