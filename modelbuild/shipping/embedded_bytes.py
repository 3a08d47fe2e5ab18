"""An artifact's bytes as a C file, which also compiles as C++."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from modelbuild.base.frozen import frozen
from modelbuild.formats.protobuf import wire
from modelbuild.plan.artifact_paths import PARTS
from modelbuild.shipping.source_text import C_ESCAPES
from modelbuild.shipping.templates import render

ALIGNMENT = 64  # a cache line, and more than any runtime asks of weights that it uses in place

# Bytes that the compiler itself defines obey every flag. It needs about 14 times their size in memory, so larger
# artifacts are left to the assembler.
MAX_STRING_BYTES = 8 * 2**20

_BYTES_TO_A_STRING = 512
_NUMBERS_TO_A_LINE = 32
_LINES_AT_ONCE = 2048


@frozen
class _Part:
    prefix: str
    name: str
    content: memoryview

    @property
    def symbol(self) -> str:
        return f"{self.prefix}_{self.name}"

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    def as_strings(self) -> Iterator[str]:
        return self._lines(C_ESCAPES, _BYTES_TO_A_STRING, '"')

    def as_numbers(self) -> Iterator[str]:
        return self._lines([f"{byte}," for byte in range(256)], _NUMBERS_TO_A_LINE, "")

    def _lines(self, spellings: Sequence[str], width: int, quote: str) -> Iterator[str]:
        """Yields blocks of lines of `width` bytes. NumPy pads each spelling with zeros, which are then deleted."""
        table, step = np.array(spellings, "S4"), width * _LINES_AT_ONCE
        for start in range(0, len(self.content), step):
            padded = table.take(np.frombuffer(self.content[start : start + step], np.uint8)).tobytes()
            lines = (padded[at : at + 4 * width] for at in range(0, len(padded), 4 * width))
            yield quote + f"{quote}\n{quote}".encode().join(lines).translate(None, b"\0").decode() + quote


def write_source(code: Path, prefix: str, files: Sequence[Path], *, incbin: bool | None, hidden: bool) -> None:
    """Writes the C file. With `incbin` None, the artifact's size decides between string literals and the assembler.

    The assembler reads each part from the C file's own path followed by a dot and the part's name.
    """
    contents = [*map(wire.mapped, files), memoryview(b"")]  # an artifact of one file has no weights
    parts = [_Part(prefix, name, content) for name, content in zip(PARTS, contents, strict=False)]
    if incbin is None and sum(len(part.content) for part in parts) <= MAX_STRING_BYTES:
        form = "strings"
    else:
        form = "arrays" if incbin is False else "incbin"
    render(Path(__file__).with_name("embed.c.jinja"), code, form=form, parts=parts, hidden=hidden, alignment=ALIGNMENT)
