"""Protobuf's wire format, walked without parsing, so that large payloads can stay mapped.

Only the standard library is used here, since SCons scans ONNX files with it.
"""

import mmap
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from modelbuild.base.errors import ModelError

VARINT, FIXED64, LENGTH_DELIMITED, FIXED32 = 0, 1, 2, 5
_LEADING_FIELDS = 64
_FIXED_SIZES = {FIXED64: 8, FIXED32: 4}


class WireError(ModelError):
    """The bytes are not a whole protobuf message."""


class Field(NamedTuple):
    """Holds one field of a message. `payload` and `encoded` are views into the message."""

    number: int
    kind: int
    payload: memoryview
    encoded: memoryview  # tag, length and payload

    @property
    def integer(self) -> int:
        """Returns the unsigned value of a varint field."""
        return _read_varint(self.payload, 0)[0]


def mapped(path: Path) -> memoryview:
    """Returns a file's bytes, read-only and paged in on demand."""
    with path.open("rb") as file:
        if not file.seek(0, 2):
            return memoryview(b"")  # an empty file cannot be mapped
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def fields(message: memoryview) -> Iterator[Field]:
    """Yields the fields of a message, in file order."""
    for tag, first, start, end in spans(message):
        yield Field(tag >> 3, tag & 7, message[start:end], message[first:end])


def spans(message: memoryview) -> Iterator[tuple[int, int, int, int]]:
    """Yields each field's `tag`, the positions at which it and its payload start, and that at which both end."""
    first, length = 0, len(message)
    while first < length:
        tag, start = message[first], first + 1
        if tag >= 0x80:
            tag, start = _read_varint(message, first)
        kind = tag & 7
        if kind == LENGTH_DELIMITED:
            size, start = _read_varint(message, start)
            end = start + size
        elif kind == VARINT:
            end = _read_varint(message, start)[1]
        else:
            end = start + _FIXED_SIZES.get(kind, 0)
        if tag < 8 or (end == start and kind != LENGTH_DELIMITED):
            raise WireError(f"the file is not a protobuf message: byte {first} starts no valid field")
        if end > length:
            raise WireError("the file ends in the middle of a field, so it is truncated or in another format")
        yield tag, first, start, end
        first = end


def leading_messages(content: memoryview) -> Iterator[Field]:
    """Yields the length-delimited fields among a file's first few, up to any damage. They tell formats apart."""
    with suppress(WireError):
        yield from (field for field in islice(fields(content), _LEADING_FIELDS) if field.kind == LENGTH_DELIMITED)


def is_message(payload: memoryview) -> bool:
    try:
        return bool(list(fields(payload)))
    except WireError:
        return False


def require_text(*names: str | bytes) -> None:
    """Refuses a string that is not UTF-8, which protobuf hands over as bytes."""
    if bytes in map(type, names):
        raise ModelError("a name in the model is not text, so the file is damaged. Export or fetch it again.")


def tag_of(number: int) -> int:
    """Returns the tag of a length-delimited field."""
    return number << 3 | LENGTH_DELIMITED


@lru_cache(maxsize=1024)
def header(number: int, size: int) -> bytes:
    """Returns what precedes the payload of a length-delimited field."""
    return varint(tag_of(number)) + varint(size)


def varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def _read_varint(message: memoryview, position: int) -> tuple[int, int]:
    value = shift = 0
    while position < len(message) and shift < 70:
        byte = message[position]
        position += 1
        if byte < 0x80:
            return value | byte << shift, position
        value |= (byte & 0x7F) << shift
        shift += 7
    raise WireError("the file ends in the middle of a number, so it is truncated or in another format")
