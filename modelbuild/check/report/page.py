"""Renders the page from the templates, and writes its figures for people to read."""

import re
from collections.abc import Sequence
from pathlib import Path

import jinja2

from modelbuild.base.amounts import file_size, quantity, sample_count
from modelbuild.base.messages import escaped
from modelbuild.check.metrics import EXACT_SQNR
from modelbuild.check.report import plots
from modelbuild.check.report.comparison import Comparison, statuses
from modelbuild.check.report.timing import Times
from modelbuild.version import __version__

# The tables of layers are what grows with a report, so the artifacts share these rows.
_LAYER_ROWS, _FEWEST_LAYER_ROWS = 1200, 5


def render(title: str, models: Sequence[Comparison], times: Times | None = None) -> bytes:
    """Every value is escaped, so a model's names stay text."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        finalize=lambda value: escaped(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (file_size, sample_count, statuses, decibels, duration, percent, quantity)
    environment.filters |= {function.__name__: function for function in filters}
    candidates = [candidate for model in models for candidate in model.candidates]
    layer_rows = max(_LAYER_ROWS // len(candidates), _FEWEST_LAYER_ROWS)
    environment.globals |= {"plots": plots, "times": times, "layer_rows": layer_rows}
    page = environment.get_template("page.html")
    text = page.render(title=title, models=models, candidates=candidates, version=__version__)
    return (re.sub(r"\n\s+", "\n", text) + "\n").encode(errors="xmlcharrefreplace")


def decibels(sqnr: float) -> str:
    return "exact" if sqnr >= EXACT_SQNR else f"{sqnr:.1f} dB"


def duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.{0 if seconds * scale >= 10 else 1}f} {unit}"


def percent(share: float) -> str:
    """Rounds a share to a whole percentage, but never to none or all unless it is."""
    rounded = f"{share:,.0%}"
    return {"0%": "<1%", "100%": ">99%"}.get(rounded, rounded) if 0 < share < 1 else rounded
