"""Starting the process of a worker, which waits to be told what to load."""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from weakref import WeakSet

from modelbuild.base.parallel import ONE_BLAS_THREAD, cores

_SCRIPT = Path(__file__).with_name("launch.py")
_MOST_AHEAD = 2  # as the tool loads, and again if an SConscript has changed the settings by the first declaration


class _Launch(NamedTuple):
    executable: str
    variables: frozenset[tuple[str, str]]
    folder: Path


_ahead: dict[_Launch, subprocess.Popen[bytes]] = {}
_alive: WeakSet[subprocess.Popen[bytes]] = WeakSet()


def start_ahead(executable: str, jobs: int, folder: Path) -> None:
    """Starts a process while the driver is still planning. It is used only if `take` would start just the same."""
    if (launch := _launch(executable, jobs, folder)) not in _ahead and len(_ahead) < _MOST_AHEAD:
        _ahead[launch] = _started(launch)


def take(executable: str, jobs: int) -> subprocess.Popen[bytes]:
    """Returns a process for one of so many workers, in the current folder."""
    launch = _launch(executable, jobs, Path.cwd())
    return _ahead.pop(launch, None) or _started(launch)


def descriptors() -> set[int]:
    """Returns this process's open ends of the pipes to its workers."""
    return {pipe.fileno() for process in _alive for pipe in (process.stdin, process.stdout) if pipe and not pipe.closed}


def _launch(executable: str, jobs: int, folder: Path) -> _Launch:
    defaults = ONE_BLAS_THREAD | {"OMP_NUM_THREADS": str(max(1, cores() // jobs)), "TF_CPP_MIN_LOG_LEVEL": "3"}
    return _Launch(executable, frozenset((defaults | dict(os.environ)).items()), folder)


def _started(launch: _Launch) -> subprocess.Popen[bytes]:
    command, pipe = [launch.executable, "-P", str(_SCRIPT)], subprocess.PIPE
    with _ctrl_c_held_back():
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=dict(launch.variables), cwd=launch.folder)
    _alive.add(process)
    return process


@contextmanager
def _ctrl_c_held_back() -> Iterator[None]:
    """A child inherits the mask. Python would print a traceback if it were interrupted as it starts."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
