"""Work on several cores, with results in an order that does not depend on their number."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 16  # each holds a run's memory, and more would mostly wait for Python's lock
_POOL = "in_parallel"
# BLAS's own threads would compete with those of `in_parallel`, and they spin while they wait.
ONE_BLAS_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1")

_share: int | None = None


def cores() -> int:
    """Counts the cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def set_share(threads: int) -> None:
    """Takes this worker's share of the cores, which changes as other steps begin and end."""
    global _share
    _share = threads


def thread_count() -> int:
    """Returns how many threads a step may keep busy now: its share, or else OMP_NUM_THREADS, or else every core."""
    given = os.environ.get("OMP_NUM_THREADS", "")
    return min(_share or (max(1, int(given)) if given.isdecimal() else cores()), _MOST_THREADS)


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`, on threads. It takes only a few items ahead, so memory does not grow with their number.

    It pays where `function` spends its time in NumPy, onnxruntime or Pillow, which release Python's lock.
    """
    from concurrent.futures import Future, wait

    remaining, pending = iter(items), deque[Future[R]]()
    for first in remaining:
        if (threads := thread_count()) == 1 or threading.current_thread().name.startswith(_POOL):
            yield function(first)  # a pool's thread that waited for the pool might wait for ever
            continue
        try:
            for item in chain([first], remaining):
                pending.append(_pool(threads).submit(function, item))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
                if thread_count() != threads:  # finish these, and go on with the new share
                    break
            while pending:
                yield pending.popleft().result()
        finally:
            wait([future for future in pending if not future.cancel()])


@cache
def _pool(threads: int) -> "ThreadPoolExecutor":
    """The threads stay, since a quantization asks for them several times for each layer."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(threads, _POOL)
