"""ONNX files, with any external data."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from modelbuild.formats.protobuf import wire
from modelbuild.spec.source import SourceSpec

_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9  # field numbers in ModelProto, GraphProto and TensorProto
_WORTH_SKIPPING = 1 << 15
# An external file is named in a pair of strings whose key is "location". Searching for that pair's encoding finds it
# at any depth of subgraph or function, and far sooner than a walk of the nodes. A chance match only adds a dependency.
_LOCATION = re.compile(rb"\n\x08location(?=\x12)")


def _recognizes(content: memoryview) -> bool:
    return any(field.number == _GRAPH for field in wire.leading_messages(content))


def external_data(model: Path) -> list[str]:
    found = set()
    for piece in _without(wire.mapped(model), _GRAPH, _INITIALIZER, _RAW_DATA):
        for match in _LOCATION.finditer(piece):
            with suppress(wire.WireError, UnicodeDecodeError):
                found.add(bytes(next(wire.fields(piece[match.end() :])).payload).decode())
    return sorted(found)


def _without(message: memoryview, number: int, *inner: int) -> Iterator[memoryview]:
    """Yields a message in pieces, but for the large payloads that lie at a path of field numbers."""
    first, wanted = 0, wire.tag_of(number)
    with suppress(wire.WireError):
        for tag, _, start, end in wire.spans(message):
            if tag == wanted and end - start > _WORTH_SKIPPING:
                yield message[first:start]
                yield from _without(message[start:end], *inner) if inner else ()
                first = end
    yield message[first:]


SPEC = SourceSpec("onnx", "ONNX", _recognizes, suffixes=(".onnx",), written_by="onnx", companions=external_data)
