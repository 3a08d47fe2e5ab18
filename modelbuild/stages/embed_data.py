"""Embed: the C file that holds an artifact's bytes."""

from collections.abc import Sequence
from pathlib import Path

from modelbuild.shipping.embedded_bytes import write_source
from modelbuild.shipping.source_text import c_identifier


def run(*, files: Sequence[Path], code: Path, name: str, incbin: bool | None, hidden: bool) -> None:
    write_source(code, c_identifier(name), files, incbin=incbin, hidden=hidden)
