"""The options of custom operators, which are a FlexBuffers map or, for MediaPipe's, a C struct."""

import struct
from typing import Any

from flatbuffers import flexbuffers

from modelbuild.base.errors import ModelError, require

_MOST_BYTES = 4096  # which bounds the work, since a map's entries can all point at one long vector
_POOL = ("padding", "stride_w", "stride_h", "filter_width", "filter_height", "activation")
_STRUCTS = {"Convolution2DTransposeBias": _POOL[:3], "MaxPoolingWithArgmax2D": _POOL, "MaxUnpooling2D": _POOL}
_PADDINGS = {1: "SAME", 2: "VALID"}
_ACTIVATIONS = {0: "NONE", 1: "RELU", 2: "RELU_N1_TO_1", 3: "RELU6"}


def custom_options(operator: str, content: bytes | memoryview) -> dict[str, Any]:
    """Returns a custom operator's attributes. Options in any other form come as the one attribute `custom_options`."""
    if names := _STRUCTS.get(operator):
        require(len(content) >= 4 * len(names), f"the options have {len(content)} bytes, expected {4 * len(names)}")
        options = dict(zip(names, struct.unpack_from(f"<{len(names)}i", content), strict=True))
        for name, choices in (("padding", _PADDINGS), ("activation", _ACTIVATIONS)):
            if name in options:
                options[name] = choices.get(options[name], options[name])
        return options
    if not content:
        return {}
    if len(content) <= _MOST_BYTES:
        try:
            entries = flexbuffers.GetRoot(bytes(content)).AsMap
            return {entries.Keys[index].AsKey: _plain(entries.Values[index], 1) for index in range(_count(entries))}
        except (ArithmeticError, LookupError, ModelError, TypeError, ValueError, struct.error):
            pass
    return {"custom_options": bytes(content)}


def _plain(entry: Any, depth: int) -> Any:
    """Decodes a number, a string or a flat list. Anything deeper could loop."""
    if not (entry.IsVector or entry.IsTypedVector or entry.IsFixedTypedVector):
        return entry.Value
    require(depth and not entry.IsMap, "the options are nested")
    items = (
        entry.AsVector if entry.IsVector else entry.AsTypedVector if entry.IsTypedVector else entry.AsFixedTypedVector
    )
    return tuple(_plain(items[index], depth - 1) for index in range(_count(items)))


def _count(items: Any) -> int:
    require(len(items) <= 256, "the options hold too long a list")
    return len(items)
