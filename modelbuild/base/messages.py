"""Text on its way to a terminal or a log."""

import re
from pathlib import Path
from typing import TextIO

# Control characters but for tab and line feed, and the marks that reorder text.
_CONTROLS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
# One slash will do, since a URL that was taken for a path has lost the other.
_URL = r"(?i)\b(https?:/+)(?:[^\s/'\"]*@)?([^\s?#'\"]*)([?#][^\s'\"]*)?"


def shown(path: Path) -> str:
    """Returns a path as users would type it here."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def escaped(text: str) -> str:
    """Escapes the characters that would steer a terminal. A model's names can be any text."""
    return re.sub(_CONTROLS, lambda control: ascii(control[0])[1:-1], text)


def encodable(text: str, stream: TextIO) -> str:
    """Escapes the characters that the stream's encoding lacks, as a Windows console's often does."""
    encoding = stream.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def redacted(text: str) -> str:
    """Takes the login and the query out of each URL, as they may hold a token."""
    return re.sub(_URL, lambda url: f"{url[1]}{url[2]}{'?...' if url[3] else ''}", text)


def displayable(text: str) -> str:
    """Returns an error or a note with no secret and no escape code in it."""
    return escaped(redacted(text))
