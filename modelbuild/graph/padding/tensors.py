"""The values that stand for a padded tensor and for its shape while a model is read. No graph holds them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.errors import ModelError, require
from modelbuild.graph import Builder, Value, batches
from modelbuild.graph.decompositions import cut, stack
from modelbuild.graph.padding.lengths import Length, Size, as_scalar, bounds
from modelbuild.graph.shapes import is_dynamic, with_size
from modelbuild.graph.table import BOOL

TWO_AXES = "the data would decide the lengths of two axes of its result, and only one can be padded"


class DataDependent(Value):
    """Is the base of both kinds."""

    @property
    def array(self) -> Array:
        raise ModelError("a parameter must be known at build time, but it depends on a length that the data decides")


class Padded(DataDependent):
    """Represents a tensor whose first `length` entries along `axis` are real. `whole` may hold anything after them."""

    def __init__(self, whole: Value, axis: int, length: Length) -> None:
        super().__init__(whole.dims, whole.element, whole.name)
        self.whole, self.axis, self.length = whole, axis, length


class Sizes(DataDependent):
    """Represents a small tensor of integers, some of which are lengths. `entries` lists them in row-major order."""

    def __init__(self, entries: Sequence[Size], dims: Shape, element: np.dtype[Any]) -> None:
        super().__init__(dims, element)
        self.entries = entries


def padded(g: Builder, whole: Value, axis: int, length: Size) -> Value:
    """Returns the first `length` entries of a plain tensor along an axis. Its size there is made to fit."""
    if isinstance(length, int):
        return resized(g, whole, axis, length)
    require(not is_dynamic(whole.dims), "a length that the data decides needs a fixed batch")
    # At least 2, so that the axis is never taken for one that broadcasts or that a reshape adds.
    return Padded(resized(g, whole, axis, max(bounds(length)[1], 2)), axis, length)


def resized(g: Builder, x: Value, axis: int, size: int) -> Value:
    """Cuts a plain tensor to a size along an axis, or adds zeros."""
    if size <= x.dims[axis]:
        return cut(g, x, axis, 0, size)
    return g.Pad(x, pads=with_size((0,) * 2 * x.rank, x.rank + axis, size - x.dims[axis]))


def sizes_tensor(g: Builder, entries: Sequence[Size], dims: Shape, element: np.dtype[Any]) -> Value:
    if any(isinstance(entry, Length) for entry in entries):
        return Sizes(entries, dims, element)
    return g.constant(np.array(entries).reshape(dims), element)


def entries_of(x: Value) -> list[Size]:
    """Returns the elements of a `Sizes` or of a constant."""
    return list(x.entries) if isinstance(x, Sizes) else [int(entry) for entry in x.array.ravel()]


def sizes_of(x: Value) -> list[Size]:
    """Returns a tensor's real shape."""
    return [x.length if isinstance(x, Padded) and axis == x.axis else size for axis, size in enumerate(x.dims)]


def shape_of(x: Value) -> Value:
    return Sizes(sizes_of(x), (x.rank,), np.dtype(np.int64)) if isinstance(x, Padded) else batches.shape_of(x)


def plain(g: Builder, x: Value) -> Value:
    """Returns the graph's own value for any value. A padded tensor keeps whatever its padding holds."""
    if isinstance(x, Sizes):
        listed = stack(g, [as_scalar(g, entry) for entry in x.entries], 0)
        return g.Cast(g.Reshape(listed, shape=x.dims), to=x.element)
    return x.whole if isinstance(x, Padded) else x


def is_real(g: Builder, x: Padded) -> Value:
    """Returns whether each entry along the padded axis is real, in a shape that broadcasts to the tensor."""
    length, size = x.length, x.dims[x.axis]
    key = f"is_real {length.scale} {length.offset} {size}"
    if key not in length.count.notes:  # the positions can be a large constant
        length.count.notes[key] = g.Less(np.arange(size, dtype=np.int32), g.Cast(as_scalar(g, length), to=np.int32))
    return g.Reshape(length.count.notes[key], shape=with_size((1,) * x.rank, x.axis, size))


def filled(g: Builder, x: Value, filler: float) -> Value:
    """Returns a plain tensor with `filler` in any padding."""
    if not isinstance(x, Padded):
        return plain(g, x)
    if x.element == BOOL and not filler:
        return g.And(is_real(g, x), x.whole)
    return g.Where(is_real(g, x), x.whole, g.constant(filler, x.element))


def agreed(g: Builder, parts: Sequence[Value], axes: Sequence[int]) -> tuple[list[Value], Size]:
    """Gives one length and one padding to tensors that an operator needs equally long, each along its axis."""
    for part, axis in zip(parts, axes, strict=True):
        require(not isinstance(part, Padded) or part.axis == axis, TWO_AXES)
    lengths = [sizes_of(part)[axis] for part, axis in zip(parts, axes, strict=True)]
    length = min(lengths, key=lambda size: (isinstance(size, Length), bounds(size)[1]))
    return [padded(g, plain(g, part), axis, length) for part, axis in zip(parts, axes, strict=True)], length
