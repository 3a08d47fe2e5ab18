"""Embed: the header with `CreateMaceEngineFromCode`, for a deployment file's code format."""

from collections.abc import Mapping
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from modelbuild.shipping.c_text import c_string


def run(*, header: Path, checksums: Mapping[str, str], weights_as_code: bool) -> None:
    """`checksums` has an entry for each model, whose name is a C identifier."""
    environment = Environment(trim_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined)
    environment.filters["c_string"] = c_string
    template = environment.from_string(Path(__file__).with_name("factory.h.jinja").read_text(encoding="ascii"))
    header.write_bytes(template.render(checksums=checksums, weights_as_code=weights_as_code).encode())
