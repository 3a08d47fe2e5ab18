"""Embed: the C file that holds an artifact's bytes."""

from collections.abc import Sequence
from pathlib import Path

from modelbuild.shipping import embedding
from modelbuild.shipping.c_text import c_identifier


def run(*, files: Sequence[Path], code: Path, name: str, paths: Sequence[str] | None) -> None:
    """`paths` say where the assembler will find the files. Without them, the bytes are written out."""
    prefix = c_identifier(name)
    pieces = (
        embedding.source_with_incbin(prefix, files, paths) if paths else embedding.source_with_arrays(prefix, files)
    )
    with code.open("w", encoding="ascii", newline="") as file:
        file.writelines(pieces)
