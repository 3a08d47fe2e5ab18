"""Showing the progress of the steps that are running, on standard error. Nothing is shown of a short step."""

import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Protocol

from modelbuild.base import progress
from modelbuild.base.amounts import file_size
from modelbuild.base.messages import displayable

_SECONDS_BETWEEN_FRAMES = 0.125
_SECONDS_BEFORE_A_BAR = 1.0
_SECONDS_BEFORE_A_LINE = 5.0
_MOST_SECONDS_BETWEEN_LINES = 60.0


@dataclass(eq=False)
class Row:
    """One running step."""

    title: str
    started: float = field(default_factory=time.monotonic)
    report: progress.Report = field(default_factory=progress.Report)
    last_line: float = 0.0  # how long it had run when a plain line was last printed

    def update(self, report: progress.Report) -> None:
        self.report = report

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    @property
    def elapsed(self) -> str:
        return "{}:{:02}".format(*divmod(int(self.seconds), 60))

    @property
    def status(self) -> str:
        """What the step is doing, as in `measuring ranges, 12/200 samples`."""
        activity, done, total, unit = self.report
        amounts = [done, total] if total else [done] if done else []
        if unit == progress.BYTES:
            count = "/".join(map(file_size, amounts))
        else:
            count = f"{'/'.join(map(str, amounts))} {unit}".strip() if amounts else ""
        return displayable(", ".join(filter(None, [activity, count])))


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
                sys.stderr.write(f"[{row.elapsed}] {row.title}: {row.status or 'still running'}\n")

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
