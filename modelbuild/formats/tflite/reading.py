"""Reads a .tflite file, and checks that each index in it is in range. Weights stay views of the file's bytes."""

from collections.abc import Collection, Sequence
from typing import TypeVar

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import require
from modelbuild.formats.tflite.flatbuffer import DamagedFile, Table, decode
from modelbuild.formats.tflite.model import ABSENT, Model, Operator, Quantization, Signature, Subgraph, Tensor
from modelbuild.formats.tflite.schema import IDENTIFIER, OPERATORS, OPTIONS_OF, SCHEMA, VERSION

T = TypeVar("T")


def read(content: bytes | memoryview) -> Model:
    """Returns the model in a file's bytes. Every operator has all of its options, with defaults filled in."""
    content = memoryview(content)
    require(content[4:8] == IDENTIFIER, f"the file is not a .tflite model: bytes 4 to 8 are not {IDENTIFIER.decode()}")
    model = decode(SCHEMA, "Model", content)
    require(model["version"] == VERSION, f"the file has schema version {model['version']}, expected {VERSION}")
    if not model["subgraphs"]:
        raise DamagedFile("it has no subgraph")
    buffers = [_buffer(buffer, content) for buffer in model["buffers"]] or [np.empty(0, np.uint8)]
    subgraphs = [_subgraph(subgraph, buffers, model["operator_codes"]) for subgraph in model["subgraphs"]]
    signatures = [_signature(signature, subgraphs) for signature in model["signature_defs"]]
    metadata = {entry["name"]: item(buffers, entry["buffer"], "buffer").data for entry in model["metadata"]}
    return Model(subgraphs, signatures, metadata, model["description"])


def item(items: Sequence[T], index: int, noun: str) -> T:
    """Returns the item that an index in the file refers to."""
    if not 0 <= index < len(items):
        raise DamagedFile(f"it refers to {noun} {index}, but has {len(items)}")
    return items[index]


def _buffer(buffer: Table, content: memoryview) -> Array:
    if buffer["offset"] <= 1:
        data: Array = buffer["data"]
        return data
    if buffer["offset"] + buffer["size"] > len(content):
        raise DamagedFile("a buffer runs past its end")
    return np.frombuffer(content, np.uint8, buffer["size"], buffer["offset"])


def _subgraph(subgraph: Table, buffers: Sequence[Array], codes: Sequence[Table]) -> Subgraph:
    tensors = [_tensor(tensor, buffers) for tensor in subgraph["tensors"]]
    operators = [_operator(operator, codes) for operator in subgraph["operators"]]
    _check_indices(tensors, subgraph["inputs"] + subgraph["outputs"])
    for operator in operators:
        _check_indices(tensors, {*operator.inputs, *operator.intermediates} - {ABSENT})
        _check_indices(tensors, operator.outputs)
    return Subgraph(tensors, subgraph["inputs"], subgraph["outputs"], operators, subgraph["name"])


def _tensor(tensor: Table, buffers: Sequence[Array]) -> Tensor:
    name = tensor["name"]
    require(not tensor["external_buffer"], f"tensor {name!r} keeps its data in another file, which is not supported")
    data = item(buffers, tensor["buffer"], "buffer")
    stored, quantization = tensor["quantization"], None
    if stored and (stored["scale"].size or stored["details"]):
        quantization = Quantization(
            stored["scale"], stored["zero_point"], stored["quantized_dimension"], stored["details"]
        )
    return Tensor(
        name,
        tensor["shape"],
        tensor["type"],
        data if data.size else None,
        quantization,
        tensor["shape_signature"],
        tensor["is_variable"],
        tensor["sparsity"],
    )


def _operator(operator: Table, codes: Sequence[Table]) -> Operator:
    code = item(codes, operator["opcode_index"], "operator code")
    number = max(code["builtin_code"], code["deprecated_builtin_code"])
    name = OPERATORS[number] if 0 <= number < len(OPERATORS) else f"BUILTIN_{number}"
    options: Table = {}
    if name in OPTIONS_OF:
        field, table = OPTIONS_OF[name]
        member = operator[field]  # the runtime, too, passes over another operator's table
        options = member.fields if member and member.name == table else SCHEMA.defaults[table].copy()
    return Operator(
        name,
        operator["inputs"],
        operator["outputs"],
        options,
        code["version"],
        code["custom_code"],
        operator["custom_options"].data,
        operator["intermediates"],
    )


def _signature(signature: Table, subgraphs: Sequence[Subgraph]) -> Signature:
    inputs, outputs = (
        {entry["name"]: entry["tensor_index"] for entry in signature[side]} for side in ("inputs", "outputs")
    )
    subgraph = item(subgraphs, signature["subgraph_index"], "subgraph")
    _check_indices(subgraph.tensors, [*inputs.values(), *outputs.values()])
    return Signature(signature["signature_key"], signature["subgraph_index"], inputs, outputs)


def _check_indices(tensors: Sequence[Tensor], indices: Collection[int]) -> None:
    for index in indices:
        item(tensors, index, "tensor")
