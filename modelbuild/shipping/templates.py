"""Source code from Jinja templates."""

from pathlib import Path

from jinja2 import Environment, StrictUndefined

from modelbuild.shipping.source_text import c_string


def render(template: Path, output: Path, **names: object) -> None:
    """Writes a template's text piece by piece, as ASCII with Unix line ends."""
    environment = Environment(trim_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined)
    environment.filters["c_string"] = c_string
    with output.open("w", encoding="ascii", newline="") as file:
        file.writelines(environment.from_string(template.read_text(encoding="ascii")).generate(names))
