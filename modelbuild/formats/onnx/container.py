"""The ONNX container, taken apart and put together without copying its large tensors."""

from collections.abc import Mapping

import numpy as np
from google.protobuf.message import DecodeError

from modelbuild.base import limits
from modelbuild.base.arrays import Array, Chunks
from modelbuild.base.errors import ModelError
from modelbuild.formats.onnx.elements import element_type
from modelbuild.formats.onnx.messages import GraphProto, ModelProto, TensorProto
from modelbuild.formats.protobuf import wire

_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9  # field numbers in ModelProto, GraphProto and TensorProto
_WORTH_MAPPING = 4096


def split(content: memoryview) -> tuple[ModelProto, dict[int, memoryview]]:
    """Returns a model whose large initializers lack `raw_data`, and that data by the initializer's position."""
    payloads: dict[int, memoryview] = {}
    pieces: Chunks = []
    position = 0
    for field in wire.fields(content):
        if (field.number, field.kind) != (_GRAPH, wire.LENGTH_DELIMITED):
            pieces.append(field.encoded)
            continue
        graph: Chunks = []
        for member in wire.fields(field.payload):
            is_initializer = (member.number, member.kind) == (_INITIALIZER, wire.LENGTH_DELIMITED)
            if is_initializer and len(member.payload) >= _WORTH_MAPPING:
                description: Chunks = []
                for part in wire.fields(member.payload):
                    if part.number == _RAW_DATA:
                        payloads[position] = part.payload
                    else:
                        description.append(part.encoded)
                graph += _nested(_INITIALIZER, description)
            else:
                graph.append(member.encoded)
            position += is_initializer
        pieces += _nested(_GRAPH, graph)
    try:
        return ModelProto.FromString(b"".join(pieces)), payloads
    except DecodeError as error:
        raise wire.WireError("the file is damaged, or not an ONNX model") from error


def joined(model: ModelProto, graph: GraphProto, initializers: Mapping[str, Array]) -> Chunks:
    """Returns the bytes of `model` holding `graph` holding `initializers`."""
    members: Chunks = [graph.SerializeToString(deterministic=True)]
    for name, array in initializers.items():
        described = TensorProto(name=name, dims=array.shape, data_type=element_type(array.dtype))
        raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        if described.data_type in (TensorProto.INT4, TensorProto.UINT4):  # which the file packs in pairs
            from onnx import numpy_helper

            raw = memoryview(numpy_helper.from_array(array).raw_data)
        members += _nested(_INITIALIZER, [described.SerializeToString(), *_nested(_RAW_DATA, [raw])])
    chunks: Chunks = [model.SerializeToString(deterministic=True), *_nested(_GRAPH, members)]
    if sum(map(len, chunks)) > limits.MAX_FILE_BYTES:
        raise ModelError(f"the model takes {sum(map(len, chunks)):,} bytes, past the limit of 2 GiB")
    return chunks


def _nested(number: int, payload: Chunks) -> Chunks:
    return [wire.header(number, sum(map(len, payload))), *payload]
