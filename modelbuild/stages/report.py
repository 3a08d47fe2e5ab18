"""Report: one self-contained page from the surveys of some artifacts."""

from collections.abc import Sequence
from pathlib import Path

from modelbuild.check.report.comparison import read_comparisons
from modelbuild.check.report.page import render


def run(*, surveys: Sequence[Path], page: Path, title: str, names: Sequence[str], models: Sequence[str]) -> None:
    """`names` and `models` give the name of each survey's artifact, and that of its model."""
    page.write_bytes(render(title, read_comparisons(surveys, names, models)))
