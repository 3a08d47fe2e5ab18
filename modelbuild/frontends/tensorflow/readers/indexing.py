"""Operators that take part of a tensor."""

import math
import sys

import numpy as np

from modelbuild.base.errors import require
from modelbuild.frontends.tensorflow.readers.table import integer, reads, require_valid_indices, vector
from modelbuild.graph import Builder, Value, batches, decompositions
from modelbuild.graph.padding import movement
from modelbuild.graph.padding.lengths import Size
from modelbuild.graph.padding.tensors import Padded, Sizes, entries_of, sizes_of
from modelbuild.graph.shapes import fixed_size, normal_axis, shown

_END = sys.maxsize


@reads("Slice")
def slice_(g: Builder, x: Value, begin: Value, size: Value) -> Value:
    starts = vector(begin)
    require(len(starts) == size.size == x.rank, f"{begin} and {size} must have an entry for each axis of {x}")
    rest = g.Sub(batches.shape_of(x, size.element), begin)
    sizes = batches.sizes_in(g.Where(g.Less(size, 0), rest, size))
    for axis, (start, count) in enumerate(zip(starts, sizes, strict=True)):
        if start or count != x.dims[axis]:
            require(0 <= start <= start + count <= fixed_size(x.dims, axis), f"the slice reaches outside {x}")
    ends = [
        _END if count == whole else start + count for start, count, whole in zip(starts, sizes, x.dims, strict=True)
    ]
    return g.Slice(x, axes=range(x.rank), starts=starts, ends=ends)


@reads("StridedSlice")
def strided_slice(
    g: Builder,
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    """Reads Python's `x[...]`, with one entry for each item between the brackets."""
    stops = batches.sizes_in(end) if end.by_batch else entries_of(end)
    items = list(zip(vector(begin), stops, vector(strides), strict=True))
    named = sum(not (ellipsis_mask | new_axis_mask) >> item & 1 for item in range(len(items)))
    require(named <= x.rank, f"the slice indexes {named} axes, but {shown(x.dims)} has {x.rank}")
    axis = 0
    cuts: list[tuple[int, int, Size, int]] = []
    layout: list[int | None] = []  # for each axis of the result, the input's; None for a new one
    for item, (start, stop, step) in enumerate(items):
        if ellipsis_mask >> item & 1:
            layout += range(axis, axis + x.rank - named)
            axis += x.rank - named
        elif new_axis_mask >> item & 1:
            layout.append(None)
        elif shrink_axis_mask >> item & 1:
            size = fixed_size(x.dims, axis)
            if isinstance(x, Padded) and x.axis == axis:  # a model that asks for an entry relies on its being there
                require(start >= 0, "it indexes from the end, along an axis whose length the data decides")
                x = x.whole
            require(-size <= start < size, f"index {start} is outside an axis of {size}")
            cuts.append((axis, start % size, start % size + 1, 1))
            axis += 1
        else:
            if end.by_batch and isinstance(stop, int) and stop < 0:  # a multiple of the dynamic batch
                require(stop == x.dims[axis], f"the slice of axis {axis} ends at the size of the dynamic batch")
                stop = _END
            first, last = (0, _END) if step > 0 else (_END, -_END)
            start, stop = first if begin_mask >> item & 1 else start, last if end_mask >> item & 1 else stop
            cuts.append((axis, start, stop, step))
            layout.append(axis)
            axis += 1
    layout += range(axis, x.rank)
    axes, starts, ends, steps = zip(*cuts, strict=True) if cuts else [()] * 4
    if isinstance(x, Padded) or isinstance(end, Sizes):
        part = movement.sliced(g, x, axes, starts, ends, steps)
        return movement.reshaped(g, part, [1 if kept is None else sizes_of(part)[kept] for kept in layout])
    part = g.Slice(x, axes=axes, starts=starts, ends=ends, steps=steps)
    return g.Reshape(part, shape=[1 if kept is None else part.dims[kept] for kept in layout])


@reads("Gather", "ResourceGather")
def gather_rows(
    g: Builder, table: Value, indices: Value, *, validate_indices: bool = True, batch_dims: int = 0
) -> Value:
    return gather(g, table, indices, g.constant(batch_dims), batch_dims=batch_dims)


@reads("GatherV2")
def gather(g: Builder, table: Value, indices: Value, axis: Value, *, batch_dims: int = 0) -> Value:
    along = normal_axis(integer(axis), table.rank)
    if not batch_dims:
        return g.Gather(table, indices, axis=along)
    require(along in (batch_dims, batch_dims + indices.rank), "batch_dims is supported only if it equals the axis")
    sizes = [fixed_size(table.dims, index) for index in range(along + 1)]
    offsets = np.arange(0, math.prod(sizes), sizes[-1]).reshape(sizes[:-1] + [1] * (indices.rank - along))
    return _gather_merged(g, table, g.Add(indices, offsets.astype(indices.element)), along + 1)


@reads("GatherNd")
def gather_nd(g: Builder, table: Value, indices: Value, *, bad_indices_policy: str = "") -> Value:
    require_valid_indices(bad_indices_policy)
    require(indices.rank and 0 < indices.dims[-1] <= table.rank, f"indices {indices} do not fit {shown(table.dims)}")
    sizes = [fixed_size(table.dims, axis) for axis in range(indices.dims[-1])]
    steps = np.array([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))], indices.element)
    flat = decompositions.reduce(g, "ReduceSum", g.Mul(indices, steps), [-1], keepdims=False)
    return _gather_merged(g, table, flat, len(sizes))


def _gather_merged(g: Builder, table: Value, indices: Value, count: int) -> Value:
    """Gathers along the first `count` axes, taken as one."""
    return g.Gather(g.Reshape(table, shape=(math.prod(table.dims[:count]), *table.dims[count:])), indices, axis=0)
