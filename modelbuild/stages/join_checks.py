"""Check, for an artifact with signatures: one check file from those of its signatures."""

from collections.abc import Sequence
from pathlib import Path

from modelbuild.check.verdict import Verdict


def run(*, reports: Sequence[Path], report: Path) -> None:
    Verdict.joined([Verdict.read(path) for path in reports]).write(report)
