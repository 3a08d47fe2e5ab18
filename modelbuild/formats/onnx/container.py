"""The ONNX container, taken apart and put together without copying its large tensors."""

from collections.abc import Mapping

from google.protobuf.message import DecodeError

from modelbuild.base import limits
from modelbuild.base.arrays import Array, Chunks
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


def joined(model: ModelProto, graph: GraphProto, initializers: Mapping[str, Array]) -> Chunks:
    """Returns the bytes of `model` holding `graph` holding `initializers`."""
    members: Chunks = [graph.SerializeToString(deterministic=True)]
    for name, array in initializers.items():
        code = element_type(array.dtype)
        if code in _PACKED_IN_PAIRS:
            from onnx import numpy_helper

            raw = memoryview(numpy_helper.from_array(array).raw_data)
        else:
            raw = flat_bytes(array).data
        head = TensorProto(name=name, dims=array.shape, data_type=code).SerializeToString()
        head += wire.header(_RAW_DATA, len(raw))
        members += [wire.header(_INITIALIZER, len(head) + len(raw)) + head, raw]
    chunks: Chunks = [model.SerializeToString(deterministic=True), *_nested(_GRAPH, members)]
    if sum(map(len, chunks)) > limits.MAX_FILE_BYTES:
        raise ModelError(f"the model takes {sum(map(len, chunks)):,} bytes, past the limit of 2 GiB")
    return chunks


def _nested(number: int, payload: Chunks) -> Chunks:
    return [wire.header(number, sum(map(len, payload))), *payload]
