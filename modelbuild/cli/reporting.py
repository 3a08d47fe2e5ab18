"""What the reporting commands share: their arguments, and plain tables."""

import argparse
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from modelbuild.base.errors import UsageError
from modelbuild.check.metrics import Metrics

METRIC_HEADINGS = (">max error", ">cosine", ">SQNR (dB)", ">top-1")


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


def metric_cells(metrics: Metrics | None) -> list[str]:
    if metrics is None:
        return ["-"] * len(METRIC_HEADINGS)
    agreement = "-" if metrics.top1_agreement is None else f"{metrics.top1_agreement:.1%}"
    return [f"{metrics.max_error:.1e}", f"{metrics.cosine:.6f}", f"{metrics.sqnr:.1f}", agreement]
