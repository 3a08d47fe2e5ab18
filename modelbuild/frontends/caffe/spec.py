"""A Caffe prototxt, with its caffemodel unless the net has no weights."""

import re
from collections.abc import Iterator
from pathlib import Path

from modelbuild.formats.protobuf import wire
from modelbuild.spec.source import TEXT_START, SourceSpec

_NET = TEXT_START + rb"(?:name|layers?|input(?:_dim|_shape)?|state|force_backward)\s*[:{<]"
_NAME, _OLD_LAYER, _LAYER = 1, 2, 100  # of NetParameter
_HEAD_BYTES = 1 << 16


def is_prototxt(content: memoryview) -> bool:
    return bool(re.match(_NET, content[:_HEAD_BYTES])) and not re.search(rb"(?m)^base_lr *:", content[:_HEAD_BYTES])


def _is_caffemodel(content: memoryview) -> bool:
    """Recognizes a net by its layers, which follow at most a name. ONNX starts with a number, a GraphDef with nodes."""
    for field in wire.leading_messages(content) if bytes(content[:1]) != b"\x08" else ():
        if field.number == _NAME and bytes(field.payload[:1]) == b"\x0a":
            return False
        if field.number == _LAYER or (field.number == _OLD_LAYER and wire.is_message(field.payload)):
            return True
    return False


def _pairs(folder: Path) -> Iterator[list[Path]]:
    """Pairs weights with the prototxt of their own name, else the one for deployment, else the first."""
    files = sorted(folder.glob("[!.]*"))
    definitions = [file for file in files if file.suffix.lower() == ".prototxt"]
    for weights in files:
        if definitions and weights.suffix.lower() == ".caffemodel":
            yield [min(definitions, key=lambda file: (file.stem != weights.stem, "deploy" not in file.stem)), weights]


SPEC = SourceSpec(
    "caffe",
    "Caffe",
    lambda content: is_prototxt(content) or _is_caffemodel(content),
    find_others=_pairs,
    most_files=2,
    distributions={"cv2": r"opencv_\w+"},
)
