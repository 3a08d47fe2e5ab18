"""The page, from the surveys."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from modelbuild.check.report.plot import plot
from modelbuild.version import __version__


def render(title: str, surveys: Mapping[str, Any]) -> str:
    """`surveys` are by the artifacts' names. Every value is escaped, so a model's names stay text."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"bytes": _bytes, "count_of": _count, "plot": plot}
    template = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    return template.render(title=title, surveys=surveys, version=__version__) + "\n"


def _bytes(size: int) -> str:
    return _scaled(size, (" B", " kB", " MB", " GB"))


def _count(count: int) -> str:
    return _scaled(count, ("", " k", " M", " G", " T"))


def _scaled(amount: int, units: Sequence[str]) -> str:
    power = min((len(str(amount)) - 1) // 3, len(units) - 1)
    return f"{amount / 1000**power:.{min(power, 1)}f}{units[power]}"
