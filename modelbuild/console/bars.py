"""Progress bars below a build's output, on a terminal.

The cursor rests above the bars, and each frame erases only from there down. `rich.live` erases upwards from below,
which would take with it the warnings of a compiler that runs at the same time.
"""

import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

from rich.console import Console
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from modelbuild.console.row import Row

_ERASE_BELOW = "\x1b[J"
_MOST_BAR_WIDTH = 24


class Bars:
    def __init__(self) -> None:
        self._terminal = sys.stderr
        self._console = Console(file=self._terminal)
        self._lock = threading.RLock()
        self._redirections: ExitStack | None = None
        self._is_mid_line = False

    @property
    def can_draw(self) -> bool:
        return self._console.is_interactive and not self._console.legacy_windows

    def draw(self, rows: Sequence[Row]) -> None:
        if not self._redirections:
            self._redirections = ExitStack()
            self._redirections.enter_context(redirect_stdout(cast(TextIO, _Above(self, sys.stdout))))
            self._redirections.enter_context(redirect_stderr(cast(TextIO, _Above(self, sys.stderr))))
        with self._console.capture() as capture:
            self._console.print(self._table(rows[: max(self._console.height // 2, 1)]))
        lines = capture.get().splitlines()
        with self._lock:
            if not self._is_mid_line:
                self._send("\n".join([_ERASE_BELOW, *lines]) + f"\r\x1b[{len(lines)}A")

    def close(self) -> None:
        if self._redirections:
            self._redirections.close()
        with self._lock:
            self._send(_ERASE_BELOW)

    def write_above(self, stream: TextIO, text: str) -> int:
        """Writes other output in place of the bars, which the next frame draws again below it."""
        with self._lock:
            if not self._is_mid_line:
                self._send(_ERASE_BELOW)
            if text and stream.isatty():
                self._is_mid_line = not text.endswith("\n")
            return stream.write(text)

    def _send(self, text: str) -> None:
        self._terminal.write(text)
        self._terminal.flush()

    def _table(self, rows: Sequence[Row]) -> Table:
        # A narrow terminal shortens only the columns that may wrap, so the numbers stay whole.
        columns = [Column(no_wrap=True), Column(no_wrap=True), Column(), Column(), Column(no_wrap=True)]
        table = Table.grid(*columns, padding=(0, 1))
        width = min(_MOST_BAR_WIDTH, self._console.width // 6)
        for row in rows:
            bar = ProgressBar(row.report.total or None, row.report.done, width)
            words = [_cell(row.title, "bold"), _cell(row.activity), _cell(row.count)]
            table.add_row(_cell(row.elapsed, "progress.elapsed"), bar, *words)
        return table


class _Above:
    """A standard stream that clears the bars before it writes."""

    def __init__(self, bars: Bars, stream: TextIO) -> None:
        self._bars, self._stream = bars, stream

    def write(self, text: str) -> int:
        return self._bars.write_above(self._stream, text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _cell(text: str, style: str = "") -> Text:
    return Text(text, style, no_wrap=True, overflow="ellipsis")
