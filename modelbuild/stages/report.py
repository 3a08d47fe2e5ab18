"""Report: one self-contained page from the surveys of some artifacts."""

import json
from collections.abc import Sequence
from pathlib import Path

from modelbuild.check.report.page import render


def run(*, surveys: Sequence[Path], page: Path, title: str, names: Sequence[str]) -> None:
    by_name = {name: json.loads(path.read_bytes()) for name, path in zip(names, surveys, strict=True)}
    page.write_bytes(render(title, by_name).encode(errors="xmlcharrefreplace"))
