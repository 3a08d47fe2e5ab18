"""Embed: the C header of an artifact."""

from pathlib import Path

from modelbuild.shipping import embedding
from modelbuild.shipping.c_text import c_identifier
from modelbuild.targets.manifest import Manifest


def run(*, manifest: Path, header: Path) -> None:
    header.write_bytes(embedding.header(c_identifier(header.stem), Manifest.read(manifest)).encode())
