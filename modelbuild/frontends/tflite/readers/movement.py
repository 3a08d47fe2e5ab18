"""Operators that move elements, where LiteRT's form differs from TensorFlow's."""

from collections.abc import Sequence

import numpy as np

from modelbuild.base.errors import require
from modelbuild.frontends.tflite.readers.table import activated, as_tensorflow, reads
from modelbuild.graph import Builder, Value, indexing
from modelbuild.graph.decompositions import cut
from modelbuild.graph.shapes import shown

reads.allow_padding("CONCATENATION", "GATHER", "RESHAPE", "STRIDED_SLICE")


@reads("RESHAPE")
def reshape(g: Builder, x: Value, shape: Value | None = None, *, new_shape: Sequence[int]) -> Value:
    """Takes the shape from the operand if that is a vector, else from the options, where old files write [0] for []."""
    if shape is None or shape.rank != 1:
        shape = g.constant(() if tuple(new_shape) == (0,) else new_shape, np.int32)
    return as_tensorflow(g, "Reshape", x, shape)


@reads("CONCATENATION")
def concat(g: Builder, *parts: Value, axis: int, fused_activation_function: str) -> Value:
    return activated(g, g.Concat(*parts, axis=axis), fused_activation_function)


@reads("STRIDED_SLICE")
def strided_slice(
    g: Builder, x: Value, begin: Value, end: Value, strides: Value, *, offset: bool, **masks: int
) -> Value:
    return as_tensorflow(g, "StridedSlice", x, begin, g.Add(begin, end) if offset else end, strides, **masks)


@reads("GATHER")
def gather(g: Builder, table: Value, indices: Value, *, axis: int, batch_dims: int) -> Value:
    return as_tensorflow(g, "GatherV2", table, indices, g.constant(axis), batch_dims=batch_dims)


@reads("EMBEDDING_LOOKUP")
def embedding(g: Builder, indices: Value, table: Value) -> Value:
    return g.Gather(table, indices, axis=0)


@reads("DYNAMIC_UPDATE_SLICE")
def update_slice(g: Builder, x: Value, update: Value, starts: Value) -> Value:
    """Writes a box into a tensor. A start is clamped so that the box lies inside."""
    fits = update.rank == x.rank == starts.size
    require(fits, f"an update of {shown(update.dims)} at {starts.size} indices does not fit {shown(x.dims)}")
    axis = next((axis for axis in range(x.rank) if update.dims[axis] != x.dims[axis]), None)
    if axis is None:
        return update
    size, count = x.dims[axis], update.dims[axis]
    require(0 <= count < size, f"an update of {shown(update.dims)} does not fit inside {shown(x.dims)}")
    start = g.Min(g.Max(cut(g, starts, 0, axis, axis + 1), 0), size - count)
    if start.is_constant:
        first = start.array.item()
        inner = update_slice(g, cut(g, x, axis, first, first + count), update, starts)
        return g.Concat(cut(g, x, axis, 0, first), inner, cut(g, x, axis, first + count, size), axis=axis)
    if update.dims[axis + 1 :] != x.dims[axis + 1 :]:
        rows = g.Gather(x, g.Add(start, np.arange(count, dtype=start.element)), axis=axis)
        update = update_slice(g, rows, update, starts)
    return indexing.update_along(g, x, update, start, axis=axis)
