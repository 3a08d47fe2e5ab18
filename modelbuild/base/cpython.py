"""CPython's own overheads, for processes that import much, build large graphs and free little."""

import gc
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_OBJECTS_BETWEEN_COLLECTIONS = 200_000  # in place of 700
_SLOTS_OF_A_HUGE_FRAME = 1 << 15
_LARGEST_REUSED_BYTES = 16 << 20


def collect_rarely() -> None:
    threshold = gc.get_threshold()[0]
    gc.set_threshold(threshold and max(threshold, _OBJECTS_BETWEEN_COLLECTIONS))  # zero turns it off


def meet_open_files() -> None:
    """Runs a collection that `collect_rarely` has held back. Call it while users' code may still hold an open file.

    Python flushes a file that ends up in cyclic garbage only if an earlier collection has met it.
    """
    gc.collect(0)


def reuse_freed_memory() -> None:
    """Has glibc keep the memory of freed tensors for the next ones, and not have the kernel clear new pages each time.

    It does so for blocks up to the size of the largest that it has freed. This one is never touched.
    """
    bytes(_LARGEST_REUSED_BYTES)


def with_room_for_frames(work: Callable[[], T]) -> T:
    """Calls `work` from a huge frame, which makes CPython take a chunk of stack with as much again to spare.

    Chunks are otherwise 16 kB, and every call that crosses the end of one maps and unmaps the next. Nested imports
    did that 2,000 times in one conversion.
    """

    def call() -> T:
        return work()

    call.__code__ = call.__code__.replace(co_stacksize=_SLOTS_OF_A_HUGE_FRAME)
    return call()
