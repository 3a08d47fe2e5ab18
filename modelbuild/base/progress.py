"""How a step says how far it has come. The driver decides whether and how to show that, so it is always safe to say."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")

BYTES = "bytes"  # the unit that is shown as kB or MB
_SECONDS_BETWEEN_REPORTS = 0.1


class Report(NamedTuple):
    """What a step is doing now. The default says that it has ended a task."""

    activity: str = ""
    done: int = 0
    total: int | None = None
    unit: str = ""


Listener: TypeAlias = Callable[[Report], None]


class _Channel(NamedTuple):
    send: Listener
    in_use: threading.Lock


_channel: ContextVar[_Channel | None] = ContextVar("progress", default=None)


def track(items: Iterable[T], activity: str, unit: str = "", total: int | None = None) -> Iterator[T]:
    """Yields the items, and counts each as done when the next is asked for. `total` defaults to their length."""
    with task(activity, unit, len(items) if total is None and isinstance(items, Sized) else total) as advance:
        for item in items:
            yield item
            advance(1)


@contextmanager
def task(activity: str, unit: str = "", total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Names what the step is doing, and gives a function that counts units as done, from any thread.

    Start it on the step's own thread. A task within another is not shown.
    """
    channel = _channel.get()
    if not (channel and channel.in_use.acquire(blocking=False)):
        yield lambda _: None
        return
    counting, done, last_sent = threading.Lock(), 0, time.monotonic()

    def advance(count: int) -> None:
        nonlocal done, last_sent
        with counting:
            done += count
            if done == total or time.monotonic() - last_sent >= _SECONDS_BETWEEN_REPORTS:
                last_sent = time.monotonic()
                channel.send(Report(activity, done, total, unit))

    try:
        channel.send(Report(activity, 0, total, unit))
        yield advance
    finally:
        channel.send(Report())
        channel.in_use.release()


@contextmanager
def reporting_to(listener: Listener) -> Iterator[None]:
    """Sends the reports of this thread's tasks to a listener."""
    token = _channel.set(_Channel(listener, threading.Lock()))
    try:
        yield
    finally:
        _channel.reset(token)


def forward(report: Report) -> None:
    """Hands a report from another process to this thread's listener."""
    if channel := _channel.get():
        channel.send(report)
