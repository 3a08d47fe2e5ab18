"""Users' text in generated source code, where it can only ever be text."""

import re

# Each byte as a string literal spells it. A question mark is escaped too, since two can start a trigraph.
C_ESCAPES = [chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}" for byte in range(256)]

# What an identifier cannot hold, and a letter that would otherwise read as the start of an escape.
_TO_ESCAPE = re.compile(r"\W|^[\d_]|[uU](?=[\da-f]{4})", re.ASCII)


def c_string(text: str) -> str:
    """Returns a string literal in plain ASCII."""
    return f'"{"".join(C_ESCAPES[byte] for byte in text.encode())}"'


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
