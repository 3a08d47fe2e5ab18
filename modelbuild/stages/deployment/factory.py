"""Embed: the headers of a deployment file's code format."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from modelbuild.shipping.templates import render


def run(*, header: Path, model_headers: Sequence[Path], checksums: Mapping[str, str], weights_as_code: bool) -> None:
    """`checksums` has an entry for each model, whose name is a C identifier."""
    render(Path(__file__).with_name("factory.h.jinja"), header, checksums=checksums, weights_as_code=weights_as_code)
    for model_header in model_headers:
        render(Path(__file__).with_name("model.h.jinja"), model_header)
