"""What the reporting commands share: their arguments, and plain tables."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from modelbuild.base.errors import UsageError

if TYPE_CHECKING:
    from modelbuild.check.metrics import Metrics

_METRIC_HEADINGS = ("max error", "cosine", "SQNR (dB)", "top-1", "equal")


def add_signature_flag(parser: argparse.ArgumentParser, flag: str = "--signature") -> None:
    parser.add_argument(flag, metavar="NAME", help="the artifact's signature to use, in place of its first")


def add_json_flag(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")


def require_files(*paths: Path) -> None:
    for path in paths:
        if not path.exists():
            raise UsageError(f"{path}: there is no such file")


def require_artifacts(*paths: Path) -> None:
    require_files(*paths)
    for path in paths:
        if path.is_dir():
            raise UsageError(f"{path} is a folder. Give the artifact's main file.")


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A table after a blank line, unless it has no rows. A heading that starts with `>` aligns its column right."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else printable(str(cell)) for cell in row] for row in rows]
    if not cells:
        return
    cells.insert(0, [heading.removeprefix(">") for heading in headings])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    formats = [f"{'>' if title.startswith('>') else '<'}{width}" for title, width in zip(headings, widths, strict=True)]
    print("", *("  ".join(map(format, row, formats)).rstrip() for row in cells), sep="\n")


def printable(text: str) -> str:
    """A model's names are any text, and must not steer the terminal."""
    return text if text.isprintable() else repr(text)


def print_metrics(headings: Sequence[str], rows: Sequence[tuple[Sequence[str], Metrics | None, str]]) -> None:
    """Prints a table of names, metrics and a remark. A metric that fits no row gets no column."""
    cells = [_metric_cells(metrics) if metrics else {} for _, metrics, _ in rows]
    columns = [heading for heading in _METRIC_HEADINGS if any(heading in row for row in cells)]
    print_table(
        [*headings, *(f">{heading}" for heading in columns), ""],
        [
            [*names, *(row.get(heading, "-") for heading in columns), remark]
            for (names, _, remark), row in zip(rows, cells, strict=True)
        ],
    )


def _metric_cells(metrics: Metrics) -> dict[str, str]:
    if metrics.labels:
        return {"equal": f"{metrics.cosine:.1%}"}
    cells = {
        "max error": f"{metrics.max_error:.1e}",
        "cosine": f"{metrics.cosine:.6f}",
        "SQNR (dB)": f"{metrics.sqnr:.1f}",
    }
    return cells if metrics.top1_agreement is None else cells | {"top-1": f"{metrics.top1_agreement:.1%}"}
