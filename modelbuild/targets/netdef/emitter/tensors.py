"""What the emitter knows about the operators that it has made, and about their results."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from modelbuild.base.arrays import Array, Shape
from modelbuild.formats.mace.format import DTYPES, Argument, DataFormat, DataType
from modelbuild.graph import Value
from modelbuild.lowering.per_tensor import PerTensorParams


@dataclass(eq=False, repr=False)
class Buffer:
    """A tensor of the file: a net input, a constant, or an operator's result. A rank-4 shape is NHWC."""

    dims: Shape
    kind: DataType = DataType.FLOAT
    params: PerTensorParams | None = None
    content: Array | None = None
    producer: OperatorDef | None = None
    tag: DataFormat = DataFormat.NONE
    maybe_on_gpu: bool = False
    value: Value | None = None  # the source tensor that it holds, if any


@dataclass(eq=False, repr=False)
class OperatorDef:
    type: str
    kind: DataType
    inputs: list[Buffer]
    arguments: dict[str, Argument]
    source: str  # the name of the source node that it came from
    outputs: list[Buffer] = field(default_factory=list)


@dataclass(unsafe_hash=True)  # never changed, but a frozen one is slow to make
class BufferView:
    """A buffer's elements, seen in some shape. No Reshape is emitted until an operator needs that very shape."""

    buffer: Buffer
    dims: Shape

    @classmethod
    def of(cls, buffer: Buffer) -> BufferView:
        return cls(buffer, buffer.dims)

    @classmethod
    def constant(
        cls, content: ArrayLike, kind: DataType = DataType.FLOAT, params: PerTensorParams | None = None
    ) -> BufferView:
        array: Array = np.asarray(content, DTYPES[kind])
        return cls.of(Buffer(array.shape, kind, params, array))

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def is_constant(self) -> bool:
        return self.buffer.content is not None

    @property
    def is_uint8(self) -> bool:
        return self.buffer.kind == DataType.UINT8

    @property
    def is_image(self) -> bool:
        """Whether the runtime holds it in the layout of its spatial kernels."""
        return self.buffer.tag == DataFormat.AUTO

    @property
    def array(self) -> Array:
        assert self.buffer.content is not None
        return self.buffer.content.reshape(self.dims)

    @property
    def as_held(self) -> BufferView:
        """The tensor in its buffer's own shape, for operators to which any shape will do."""
        return BufferView.of(self.buffer)

    def reshaped(self, *dims: int) -> BufferView:
        # A scalar has the shape [1], since MACE cannot reshape to rank 0.
        return BufferView(self.buffer, dims or (1,))

    def rearranged(self, perm: Shape) -> BufferView:
        """Returns a constant with its axes in another order."""
        return BufferView.constant(self.array.transpose(perm), self.buffer.kind, self.buffer.params)

    def made_by(self, type: str) -> OperatorDef | None:
        producer = self.buffer.producer
        return producer if producer is not None and producer.type == type else None


def integers(content: ArrayLike) -> BufferView:
    """Returns a constant that an operator reads as int32: a shape, bounds or indices."""
    return BufferView.constant(content, DataType.INT32)
