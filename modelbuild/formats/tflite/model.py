"""A .tflite model in memory. A tensor holds its own data, and an operator its own name and version."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.frozen import frozen_by_identity
from modelbuild.formats.tflite.flatbuffer import Member, Table

ABSENT = -1  # the index of an optional input that is left out
NUMPY_TYPES = {
    name.upper(): np.dtype(name)
    for name in (
        "float16",
        "float32",
        "float64",
        "bool",
        "int8",
        "int16",
        "int32",
        "int64",
        "uint8",
        "uint16",
        "uint32",
        "uint64",
    )
}


@frozen_by_identity
class Quantization:
    """Says that a real number is `scale * (integer - zero_point)`, with one pair or one for each index along `axis`."""

    scale: Array
    zero_point: Array
    axis: int = 0
    details: Member | None = None  # another scheme, such as BlockwiseQuantization, which replaces the above


@dataclass
class Tensor:
    name: str
    shape: Shape  # with 1 for a free size
    type: str = "FLOAT32"
    data: Array | None = None  # a constant's bytes. It is read as flat uint8, and written from any array.
    quantization: Quantization | None = None
    shape_signature: Shape = ()  # with -1 for a free size; empty if none is free
    is_variable: bool = False
    sparsity: Table | None = None  # the schema's SparsityParameters


@dataclass
class Operator:
    name: str  # such as CONV_2D, or CUSTOM
    inputs: Sequence[int]  # indices among the subgraph's tensors
    outputs: Sequence[int]
    options: Mapping[str, Any] = field(default_factory=dict)  # the fields of its table, with enums by name
    version: int = 1
    custom_code: str = ""
    custom_options: bytes | memoryview = b""
    intermediates: Sequence[int] = ()


@dataclass
class Subgraph:
    tensors: list[Tensor]
    inputs: Sequence[int]
    outputs: Sequence[int]
    operators: list[Operator]
    name: str = ""


@dataclass
class Signature:
    key: str
    subgraph: int
    inputs: Mapping[str, int]  # each name's index among the subgraph's tensors
    outputs: Mapping[str, int]


@dataclass
class Model:
    subgraphs: list[Subgraph]
    signatures: list[Signature] = field(default_factory=list)
    metadata: Mapping[str, bytes | memoryview] = field(default_factory=dict)
    description: str = ""
