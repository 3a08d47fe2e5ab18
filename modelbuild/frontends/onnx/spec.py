"""ONNX files, with any external data."""

import re
from contextlib import suppress
from pathlib import Path

from modelbuild.formats.protobuf import wire
from modelbuild.spec.source import SourceSpec

_GRAPH = 7  # of ModelProto
# An external file is named in a pair of strings whose key is "location". Searching for that pair's encoding finds it
# at any depth of subgraph or function, and far sooner than a walk of the nodes. A chance match only adds a dependency.
_LOCATION = re.compile(rb"\n\x08location(?=\x12)")


def _recognizes(content: memoryview) -> bool:
    return any(field.number == _GRAPH for field in wire.leading_messages(content))


def external_data(model: Path) -> list[str]:
    content, found = wire.mapped(model), set()
    for match in _LOCATION.finditer(content):
        with suppress(wire.WireError, UnicodeDecodeError):
            found.add(bytes(next(wire.fields(content[match.end() :])).payload).decode())
    return sorted(found)


SPEC = SourceSpec("onnx", "ONNX", _recognizes, suffixes=(".onnx",), written_by="onnx", companions=external_data)
