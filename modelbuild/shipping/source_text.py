"""Users' text in generated source code, where it can only ever be text."""

import re
import struct
from collections.abc import Iterable, Iterator

# Each byte as a string literal spells it. A question mark is escaped too, since two can start a trigraph.
C_ESCAPES = [chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}" for byte in range(256)]

# What an identifier cannot hold, and a letter that would otherwise read as the start of an escape.
_TO_ESCAPE = re.compile(r"\W|^[\d_]|[uU](?=[\da-f]{4})", re.ASCII)


def c_string(text: str) -> str:
    """Returns a string literal in plain ASCII."""
    return f'"{"".join(C_ESCAPES[byte] for byte in text.encode())}"'


def csharp_string(text: str) -> str:
    """Returns a string literal in plain ASCII."""
    return _utf16_string(text, "\\u{:04x}")


def java_string(text: str) -> str:
    """Returns a string literal in plain ASCII. Java would read a quote's Unicode escape as the end of the literal."""
    return _utf16_string(text, "\\{:03o}")


def _utf16_string(text: str, ascii_escape: str) -> str:
    def spelt(unit: int) -> str:
        if unit > 127:
            return f"\\u{unit:04x}"
        return chr(unit) if 32 <= unit < 127 and chr(unit) not in '"\\' else ascii_escape.format(unit)

    return f'"{"".join(spelt(unit) for (unit,) in struct.iter_unpack("<H", text.encode("utf-16-le")))}"'


def listed(numbers: Iterable[float]) -> str:
    """Returns the elements of an array of integers or of 32-bit floats, as C, C# and Java all spell them."""
    return ", ".join(f"{number!r}f" if isinstance(number, float) else str(number) for number in numbers)


def distinct(identifiers: Iterable[str], reserved: Iterable[str]) -> Iterator[str]:
    """Yields each identifier, followed by underscores if it is reserved or came before."""
    taken = set(reserved)
    for identifier in identifiers:
        while identifier in taken:
            identifier += "_"
        taken.add(identifier)
        yield identifier


def c_identifier(name: str) -> str:
    if not name.isascii():
        return escaped_identifier(name)
    identifier = re.sub(r"\W", "_", name)
    return identifier if identifier[:1].isalpha() else f"model_{identifier}"


def escaped_identifier(name: str) -> str:
    """Returns an ASCII identifier that no other name maps to: `café` gives `cafu00e9`."""
    return _TO_ESCAPE.sub(lambda match: _code_point(ord(match[0])), name)


def _code_point(number: int) -> str:
    return f"u{number:04x}" if number <= 0xFFFF else f"U{number:08x}"
