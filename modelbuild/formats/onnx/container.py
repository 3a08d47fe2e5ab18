"""The ONNX container, taken apart and put together without copying its large tensors."""

from collections.abc import Iterator, Mapping

import numpy as np
from google.protobuf.message import DecodeError

from modelbuild.base import limits
from modelbuild.base.arrays import Array, Chunks, DeferredArray
from modelbuild.base.errors import ModelError
from modelbuild.formats.onnx.elements import element_type
from modelbuild.formats.onnx.messages import GraphProto, ModelProto, TensorProto
from modelbuild.formats.protobuf import wire
from modelbuild.formats.row_major import flat_bytes

_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9  # field numbers in ModelProto, GraphProto and TensorProto
_WORTH_MAPPING = 4096
_PACKED_IN_PAIRS = (TensorProto.INT4, TensorProto.UINT4)


def split(content: memoryview) -> tuple[ModelProto, dict[int, memoryview]]:
    """Returns a model whose large initializers lack `raw_data`, and that data by the initializer's position."""
    payloads: dict[int, memoryview] = {}
    pieces: Chunks = []
    position, initializer = 0, wire.tag_of(_INITIALIZER)
    for field in wire.fields(content):
        if (field.number, field.kind) != (_GRAPH, wire.LENGTH_DELIMITED):
            pieces.append(field.encoded)
            continue
        graph: Chunks = []
        members, copied = field.payload, 0
        for tag, first, start, end in wire.spans(members):
            if tag == initializer and end - start >= _WORTH_MAPPING:
                parts = list(wire.fields(members[start:end]))
                payloads.update((position, part.payload) for part in parts if part.number == _RAW_DATA)
                description: Chunks = [part.encoded for part in parts if part.number != _RAW_DATA]
                graph += [members[copied:first], *_nested(_INITIALIZER, description)]
                copied = end
            position += tag == initializer
        pieces += _nested(_GRAPH, [*graph, members[copied:]])
    try:
        return ModelProto.FromString(b"".join(pieces)), payloads
    except DecodeError as error:
        raise wire.WireError("the file is damaged, or not an ONNX model") from error


def joined(
    model: ModelProto, graph: GraphProto, initializers: Mapping[str, Array | DeferredArray]
) -> Iterator[bytes | memoryview]:
    """Yields the bytes of `model` holding `graph` holding `initializers`, each laid out only when it is reached."""
    outer, inner = (message.SerializeToString(deterministic=True) for message in (model, graph))
    heads, length = [], len(inner)
    for name, array in initializers.items():
        code = element_type(array.dtype)
        size = (array.size + 1) // 2 if code in _PACKED_IN_PAIRS else array.size * array.dtype.itemsize
        head = TensorProto(name=name, dims=array.shape, data_type=code).SerializeToString()
        head += wire.header(_RAW_DATA, size)
        heads.append(wire.header(_INITIALIZER, len(head) + size) + head)
        length += len(heads[-1]) + size
    outer += wire.header(_GRAPH, length)
    if len(outer) + length > limits.MAX_FILE_BYTES:
        raise ModelError(f"the model takes {len(outer) + length:,} bytes, past the limit of 2 GiB")
    yield outer + inner
    for head, array in zip(heads, initializers.values(), strict=True):
        yield head
        yield _raw_data(np.asarray(array))


def _raw_data(array: Array) -> memoryview:
    if element_type(array.dtype) not in _PACKED_IN_PAIRS:
        return flat_bytes(array).data
    from onnx import numpy_helper

    return memoryview(numpy_helper.from_array(array).raw_data)


def _nested(number: int, payload: Chunks) -> Chunks:
    return [wire.header(number, sum(map(len, payload))), *payload]
