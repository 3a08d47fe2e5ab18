"""Embed: the C header of an artifact."""

from pathlib import Path

from modelbuild.runtime.manifest import Manifest
from modelbuild.shipping import embedded_header
from modelbuild.shipping.source_text import c_identifier


def run(*, manifest: Path, header: Path) -> None:
    header.write_bytes(embedded_header.header(c_identifier(header.stem), *Manifest.read_all(manifest)).encode())
