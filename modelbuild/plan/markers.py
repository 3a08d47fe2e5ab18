"""How to tell a file that modelbuild wrote from a file of the user's that has the same name."""

import os
import re
from pathlib import Path
from typing import NamedTuple

# What each kind of output holds near its start or its end, in this release and in every earlier one.
MANIFEST = rb'"format": \d+,\s*"target":'
CHECK_FILE = rb'"format": \d+,\s*"passed":'
PRODUCER = rb"(?:\x12\x0a|\x0a\0\0\0)modelbuild"  # with its length, as ONNX and Barracuda files name theirs
LOCK = rb"(?m)^modelbuild-lock \d"
GENERATED_TEXT = rb"(?:Written|built) by modelbuild"
RELEASE = rb"provenance\.intoto\.json"

_SEARCHED_BYTES = 1 << 14


class Marker(NamedTuple):
    """A pattern in an output or, where its format has no room for one, in a file that is written with it."""

    file: Path
    pattern: bytes
    alternative: "Marker | None" = None

    def is_present(self) -> bool:
        found = re.search(self.pattern, _ends(Path(os.path.realpath(self.file))))
        return bool(found or (self.alternative and self.alternative.is_present()))


UNMARKED = Marker(Path(), rb"(?!)")  # for a file that only a record can vouch for


def marked(pattern: bytes, *files: Path) -> dict[Path, Marker]:
    """Returns the markers of files that each hold the pattern themselves."""
    return {file: Marker(file, pattern) for file in files}


def _ends(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        start = file.read(_SEARCHED_BYTES)
        file.seek(max(len(start), file.seek(0, os.SEEK_END) - _SEARCHED_BYTES))
        return start + file.read()
