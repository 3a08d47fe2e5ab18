"""Renders the page from the surveys, and places the marks of its plot of error by layer."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from modelbuild.version import __version__

_LEAST_ERROR = 1e-8  # below float32's rounding; an exact layer is drawn here
_MOST_TICKS = 6


def render(title: str, surveys: Mapping[str, Any]) -> str:
    """Renders `surveys`, keyed by the artifacts' names. Every value is escaped, so a model's names stay text."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    units = {"bytes": (" B", " kB", " MB", " GB"), "count_of": ("", " k", " M", " G", " T")}
    environment.filters |= {"plot": plot} | {name: partial(_scaled, units=units[name]) for name in units}
    template = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    return template.render(title=title, surveys=surveys, version=__version__) + "\n"


def _scaled(amount: int, units: Sequence[str]) -> str:
    power = min((len(str(amount)) - 1) // 3, len(units) - 1)
    return f"{amount / 1000**power:.{min(power, 1)}f}{units[power]}"


class Plot(NamedTuple):
    """Positions are percentages from the left and from the top, on a logarithmic scale."""

    points: list[tuple[float, float]]
    ticks: list[tuple[str, float]]


def plot(errors: Sequence[float]) -> Plot:
    powers = [math.log10(max(error, _LEAST_ERROR)) for error in errors]
    low = math.floor(min(powers))
    high = max(math.ceil(max(powers)), low + 1)
    step = math.ceil((high - low) / _MOST_TICKS)
    low -= (low - high) % step

    def height(power: float) -> float:
        return round(100 * (high - power) / (high - low), 2)

    return Plot(
        [(round(100 * (index + 0.5) / len(powers), 2), height(power)) for index, power in enumerate(powers)],
        [(f"1e{power}" if power else "1", height(power)) for power in range(high, low - 1, -step)],
    )
