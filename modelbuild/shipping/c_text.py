"""Users' text as C, where it can only ever be text."""

import re


def c_string(text: str) -> str:
    """A string literal in plain ASCII. A question mark is escaped too, since two can start a trigraph."""
    escaped = (chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}" for byte in text.encode())
    return f'"{"".join(escaped)}"'


def c_identifier(name: str) -> str:
    identifier = re.sub(r"\W", "_", name, flags=re.ASCII)
    return identifier if identifier[:1].isalpha() else f"model_{identifier}"
