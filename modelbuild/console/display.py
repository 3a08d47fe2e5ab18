"""Showing the progress of the steps that are running, on standard error. Nothing is shown of a short step."""

import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Protocol

from modelbuild.base import progress
from modelbuild.base.messages import displayable
from modelbuild.console.row import Row

_SECONDS_BETWEEN_FRAMES = 0.125
_SECONDS_BEFORE_A_BAR = 1.0
_SECONDS_BEFORE_A_LINE = 5.0
_MOST_SECONDS_BETWEEN_LINES = 60.0


class Screen(Protocol):
    def draw(self, rows: Sequence[Row]) -> None: ...

    def close(self) -> None: ...


class Lines:
    """Plain lines for a log. The time between a step's lines doubles, up to a minute."""

    def draw(self, rows: Sequence[Row]) -> None:
        for row in rows:
            pause = min(max(row.last_line, _SECONDS_BEFORE_A_LINE), _MOST_SECONDS_BETWEEN_LINES)
            if row.seconds >= row.last_line + pause:
                row.last_line = row.seconds
                status = ", ".join(filter(None, [row.activity, row.count])) or "still running"
                sys.stderr.write(f"[{row.elapsed}] {row.title}: {status}\n")

    def close(self) -> None:
        pass


class _Display:
    """Steps come and go on any thread. One thread draws them all, and ends when none is left."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._rows: list[Row] = []
        self._screen: Screen | None = None
        self._is_drawing = False

    def add(self, row: Row) -> None:
        with self._lock:
            self._rows.append(row)
            if not self._is_drawing:
                self._is_drawing = True
                threading.Thread(target=self._keep_drawing, daemon=True).start()

    def remove(self, row: Row) -> None:
        with self._lock:
            self._rows.remove(row)
            if self._screen:
                self._draw()

    def _keep_drawing(self) -> None:
        while True:
            time.sleep(_SECONDS_BETWEEN_FRAMES)
            with self._lock:
                if not self._rows:
                    self._is_drawing = False
                    return
                self._draw()

    def _draw(self) -> None:
        with suppress(OSError):  # a closed terminal or pipe is no reason for a step to fail
            if slow := [row for row in self._rows if row.seconds >= _SECONDS_BEFORE_A_BAR]:
                self._screen = self._screen or _screen()
                self._screen.draw(slow)
            elif self._screen:
                screen, self._screen = self._screen, None
                screen.close()


_DISPLAY = _Display()


@contextmanager
def showing(title: str) -> Iterator[None]:
    """Shows some work, and what it reports, for as long as this thread is at it."""
    row = Row(displayable(title))
    _DISPLAY.add(row)
    try:
        with progress.reporting_to(row.update):
            yield
    finally:
        _DISPLAY.remove(row)


def _screen() -> Screen:
    # Some CI services give a job a terminal, and would log every frame.
    if sys.stderr.isatty() and not os.environ.get("CI"):
        with suppress(ImportError):  # an SCons from elsewhere may have only the standard library
            from modelbuild.console.bars import Bars

            if (bars := Bars()).can_draw:
                return bars
    return Lines()
