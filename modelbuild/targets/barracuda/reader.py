"""Reading `.nn` files. No count is trusted beyond the bytes that remain, and weights stay views of the file."""

import codecs
import math
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.errors import ModelError
from modelbuild.targets.barracuda.model import (
    CLASSIC_VERSION,
    METADATA_VERSION,
    TYPED_VERSION,
    WEIGHT_ALIGNMENT,
    Activation,
    BarracudaModel,
    Dataset,
    Layer,
    Memory,
    Type,
)

Item = TypeVar("Item")

_READABLE = (CLASSIC_VERSION, METADATA_VERSION, TYPED_VERSION)
_PLAUSIBLE = range(10, 32)
_WEIGHT_TYPES = {0: "<f4", 1: "<f2"}
_MOST_AXES = 8


class _TruncatedError(ModelError):
    def __init__(self) -> None:
        super().__init__(
            "the file ends before its last layer or weight, so it is a truncated or damaged Barracuda model"
        )


class _Slot(NamedTuple):
    """Where a dataset lies among the weights, in elements."""

    name: str
    shape: Shape
    offset: int
    length: int


class _Cursor:
    def __init__(self, content: memoryview) -> None:
        self._content = content
        self.position = 0

    def take(self, size: int) -> memoryview:
        if not 0 <= size <= len(self._content) - self.position:
            raise _TruncatedError
        self.position += size
        return self._content[self.position - size : self.position]

    def unpack(self, form: str) -> tuple[Any, ...]:
        return struct.unpack(form, self.take(struct.calcsize(form)))

    def integer(self) -> int:
        return int.from_bytes(self.take(4), "little", signed=True)

    def each(self, read_one: Callable[[], Item]) -> list[Item]:
        count = self.integer()
        if not 0 <= 4 * count <= len(self._content) - self.position:
            raise _TruncatedError
        return [read_one() for _ in range(count)]

    def integers(self) -> tuple[int, ...]:
        return tuple(self.each(self.integer))

    def shape(self) -> Shape:
        shape = self.integers()
        if len(shape) > _MOST_AXES:
            raise ModelError(f"damaged Barracuda model: a shape has {len(shape)} axes, expected at most {_MOST_AXES}")
        return shape

    def text(self) -> str:
        # The bytes are UTF-8, but the count is of UTF-16 code units.
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        pieces, missing = [], self.integer()
        if missing < 0:
            raise _TruncatedError
        while missing > 0:
            within_character = bool(decoder.getstate()[0])
            pieces.append(decoder.decode(self.take(1 if within_character else missing)))  # a unit takes a byte or more
            missing -= len(pieces[-1].encode("utf-16-le")) // 2
        return "".join(pieces)

    def text_pair(self) -> tuple[str, str]:
        return self.text(), self.text()


def recognizes(content: memoryview) -> bool:
    # The format has no magic but a small 64-bit version, whose zeros no protobuf message starts with.
    return len(content) >= 8 and not any(content[2:8]) and _version(content) in _PLAUSIBLE


def read(content: memoryview) -> BarracudaModel:
    if not recognizes(content):
        raise ModelError(f"not a Barracuda model: the file starts with {bytes(content[:8])!r}, expected a version")
    cursor = _Cursor(content)
    version = _version(cursor.take(8))
    if version not in _READABLE:
        raise ModelError(f"the file version is {version}, expected 16, 18 or 20. Convert the source again.")
    inputs = dict(cursor.each(lambda: (cursor.text(), cursor.shape())))
    outputs = cursor.each(cursor.text)
    memories = cursor.each(lambda: Memory(cursor.shape(), cursor.text(), cursor.text()))
    headers = cursor.each(lambda: _layer(cursor))
    weights = _weights(cursor, version, sum(slot.length for _, slots in headers for slot in slots))
    layers = [replace(layer, datasets=[_dataset(slot, weights) for slot in slots]) for layer, slots in headers]
    return _with_trailer(BarracudaModel(version, inputs, outputs, layers, memories, half=weights.itemsize == 2), cursor)


def _version(content: memoryview) -> int:
    return int.from_bytes(content[:8], "little") % 255


def _layer(cursor: _Cursor) -> tuple[Layer, list[_Slot]]:
    name = cursor.text()
    try:
        kind, activation = Type(cursor.integer()), Activation(cursor.integer())
    except ValueError as error:
        raise ModelError(f"layer {name!r} is of a kind that Barracuda does not implement: {error}") from error
    _, _, pad, stride, pool = (cursor.integers() for _ in range(5))
    axis, alpha, beta = cursor.unpack("<iff")
    cursor.integers()
    layer = Layer(name, kind, cursor.each(cursor.text), (), activation, pad, stride, pool, axis, alpha, beta)
    return layer, cursor.each(lambda: _slot(cursor))


def _slot(cursor: _Cursor) -> _Slot:
    name, shape = cursor.text(), cursor.shape()
    offset, _item_size, length = cursor.unpack("<qii")
    return _Slot(name, tuple(max(size, 1) for size in shape), offset, length)


def _weights(cursor: _Cursor, version: int, count: int) -> Array:
    code = 0
    if version == TYPED_VERSION:
        code = cursor.integer()
        cursor.take(WEIGHT_ALIGNMENT - cursor.position % WEIGHT_ALIGNMENT)
    if code not in _WEIGHT_TYPES:
        raise ModelError(f"damaged Barracuda model: the weights are of unknown type {code}, expected 0 or 1")
    dtype = np.dtype(_WEIGHT_TYPES[code])
    return np.frombuffer(cursor.take(count * dtype.itemsize), dtype)


def _dataset(slot: _Slot, weights: Array) -> Dataset:
    end = slot.offset + math.prod(slot.shape)
    if slot.offset < 0 or end > len(weights):
        raise ModelError(f"dataset {slot.name!r} lies outside the file's {len(weights)} weights")
    return Dataset(slot.name, weights[slot.offset : end].reshape(slot.shape))


def _with_trailer(model: BarracudaModel, cursor: _Cursor) -> BarracudaModel:
    # The trailer may be absent, or stop anywhere.
    with suppress(_TruncatedError):
        model = replace(model, provenance=(cursor.text(), cursor.text(), cursor.text()))
        model = replace(model, warnings=cursor.each(cursor.text_pair))
        entries = cursor.each(cursor.text_pair) if model.version >= METADATA_VERSION else []
        model = replace(model, metadata=dict(entries))
        if len(model.metadata) < len(entries):
            raise ModelError("the metadata repeats a key, which Barracuda refuses")
    return model
