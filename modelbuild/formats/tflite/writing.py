"""Writes a .tflite file: a small flatbuffer, followed by the weights, which are never copied into it."""

import struct
from collections.abc import Mapping

import numpy as np

from modelbuild.base import limits
from modelbuild.base.arrays import Array, Chunks
from modelbuild.formats.equal_arrays import EqualArrays
from modelbuild.formats.row_major import flat_bytes
from modelbuild.formats.tflite.flatbuffer import Appended, Member, Table, encode
from modelbuild.formats.tflite.model import Model, Operator, Signature, Subgraph, Tensor
from modelbuild.formats.tflite.schema import IDENTIFIER, OPERATORS, OPTIONS_OF, SCHEMA, VERSION

_ALIGNMENT = 16
_LENGTH = struct.Struct("<I")  # what precedes the items of a vector
_NUMBERS = {name: number for number, name in enumerate(OPERATORS)}


def write(model: Model) -> Chunks:
    """Returns a model's bytes. Equal data is stored once, and all data is aligned to 16 bytes."""
    buffers = _Buffers()
    codes: dict[tuple[str, str, int], int] = {}
    root = {
        "version": VERSION,
        "description": model.description or None,
        "subgraphs": [_subgraph(subgraph, buffers, codes) for subgraph in model.subgraphs],
        "operator_codes": [_code(*code) for code in codes],
        "signature_defs": [_signature(signature) for signature in model.signatures],
        "metadata": [
            {"name": name, "buffer": buffers.add(np.frombuffer(data, np.uint8))}
            for name, data in model.metadata.items()
        ],
    }

    def head(tables: list[Table]) -> bytes:
        return encode(SCHEMA, "Model", root | {"buffers": [{}, *tables]}, IDENTIFIER, _ALIGNMENT)

    def head_by_offset(length: int) -> bytes:
        return head([{"offset": length + start, "size": size} for start, size in buffers.places])

    if buffers.size < limits.MAX_FILE_BYTES:
        flatbuffer = head([{"data": Appended(start - _LENGTH.size)} for start, _ in buffers.places])
        if len(flatbuffer) + buffers.size < limits.MAX_FILE_BYTES:
            return [flatbuffer, *buffers.chunks]
    # No vector reaches this far. An offset counts from the file's start, so a first pass measures the flatbuffer.
    return [head_by_offset(len(head_by_offset(0))), *buffers.chunks]


class _Buffers:
    """Lays out the data that follows the flatbuffer, each piece as a vector of bytes."""

    def __init__(self) -> None:
        self.chunks: Chunks = []
        self.size = 0
        self.places: list[tuple[int, int]] = []  # the start and the size of each piece
        self._indices: EqualArrays[int] = EqualArrays()

    def add(self, array: Array | None) -> int:
        """Returns the index of the buffer that holds an array's bytes. Buffer 0 is empty."""
        if array is None or not array.size:
            return 0
        data = flat_bytes(array)
        if index := self._indices.get(data):
            return index
        prefix = bytes(-(self.size + _LENGTH.size) % _ALIGNMENT) + _LENGTH.pack(len(data) % 2**32)
        self.chunks += [prefix, data.data]
        self.places.append((self.size + len(prefix), len(data)))
        self.size += len(prefix) + len(data)
        return self._indices.add(data, len(self.places))


def _subgraph(subgraph: Subgraph, buffers: _Buffers, codes: dict[tuple[str, str, int], int]) -> Table:
    return {
        "name": subgraph.name or None,
        "tensors": [_tensor(tensor, buffers) for tensor in subgraph.tensors],
        "inputs": subgraph.inputs,
        "outputs": subgraph.outputs,
        "operators": [_operator(operator, codes) for operator in subgraph.operators],
    }


def _tensor(tensor: Tensor, buffers: _Buffers) -> Table:
    quantization = tensor.quantization
    return {
        "name": tensor.name,
        "shape": tensor.shape,
        "shape_signature": tensor.shape_signature or None,
        "has_rank": True,
        "type": tensor.type,
        "buffer": buffers.add(tensor.data),
        "is_variable": tensor.is_variable,
        "sparsity": tensor.sparsity,
        "quantization": quantization
        and {
            "scale": np.ravel(quantization.scale),
            "zero_point": np.ravel(quantization.zero_point),
            "quantized_dimension": quantization.axis,
            "details": quantization.details,
        },
    }


def _operator(operator: Operator, codes: dict[tuple[str, str, int], int]) -> Table:
    table = {
        "opcode_index": codes.setdefault((operator.name, operator.custom_code, operator.version), len(codes)),
        "inputs": operator.inputs,
        "outputs": operator.outputs,
        "intermediates": operator.intermediates or None,
        "custom_options": np.frombuffer(operator.custom_options, np.uint8) if operator.custom_options else None,
    }
    if operator.options or operator.name in OPTIONS_OF:
        field, name = OPTIONS_OF[operator.name]
        table[field] = Member(name, dict(operator.options))
    return table


def _code(name: str, custom_code: str, version: int) -> Table:
    """Returns an operator's code. Old runtimes read only the deprecated field, which holds one byte."""
    return {
        "builtin_code": _NUMBERS[name],
        "deprecated_builtin_code": min(_NUMBERS[name], _NUMBERS["PLACEHOLDER_FOR_GREATER_OP_CODES"]),
        "custom_code": custom_code or None,
        "version": version,
    }


def _signature(signature: Signature) -> Table:
    def entries(indices: Mapping[str, int]) -> list[Table]:
        return [{"name": name, "tensor_index": index} for name, index in indices.items()]

    return {
        "signature_key": signature.key,
        "subgraph_index": signature.subgraph,
        "inputs": entries(signature.inputs),
        "outputs": entries(signature.outputs),
    }
