"""Operators that pick or place elements by index, all built from Gather or with slices."""

import math

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.errors import require, require_choice
from modelbuild.frontends.onnx.readers.table import number, reads
from modelbuild.graph import Builder, Value, check_folded_size
from modelbuild.graph.decompositions import cut, move_axis, reduce
from modelbuild.graph.shapes import fixed_size, normal_axis, shown, with_size


@reads("Gather")
def gather(g: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return g.Gather(x, indices, axis=axis)


@reads("GatherElements")
def gather_elements(g: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return g.Gather(_flat(g, x), _element_positions(g, x, indices, axis), axis=0)


@reads("GatherND")
def gather_nd(g: Builder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    depth = batch_dims + indices.dims[-1]
    rows = g.Reshape(x, shape=(math.prod(x.dims[:depth]), *x.dims[depth:]))
    return g.Gather(rows, _row_positions(g, x, indices, batch_dims), axis=0)


@reads("ScatterElements", "Scatter")
def scatter_elements(
    g: Builder, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    return _scattered(g, x, _element_positions(g, x, _known(g, indices), axis).array, updates, reduction)


@reads("ScatterND")
def scatter_nd(g: Builder, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    row = math.prod(x.dims[indices.dims[-1] :])
    rows = _row_positions(g, x, _known(g, indices), 0).array
    return _scattered(g, x, rows[..., None] * row + _counted((row,)), updates, reduction)


@reads("Compress")
def compress(g: Builder, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    return g.Gather(_flat(g, x) if axis is None else x, np.flatnonzero(condition.array), axis=axis or 0)


@reads("NonZero")
def non_zero(g: Builder, x: Value) -> Value:
    return g.constant(np.argwhere(x.array).T, np.int64)


@reads("OneHot")
def one_hot(g: Builder, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    count, (off, on) = int(number(depth)), values.array.tolist()
    check_folded_size((count,), np.dtype(np.float32))
    whole = g.Cast(indices, to=np.int64)
    wrapped = g.Where(g.Less(whole, 0), g.Add(whole, count), whole)
    hot = g.OneHot(wrapped, depth=count, on=float(on), off=float(off))
    return g.Cast(move_axis(g, hot, -1, axis), to=values.element)


@reads("Trilu")
def triangle(g: Builder, x: Value, diagonal: Value | None = None, *, upper: int = 1) -> Value:
    rows, columns = fixed_size(x.dims, -2), fixed_size(x.dims, -1)
    check_folded_size((rows, columns), np.dtype(np.bool_))
    k = 0 if diagonal is None else number(diagonal)
    kept = ~np.tri(rows, columns, k - 1, bool) if upper else np.tri(rows, columns, k, bool)
    return g.Where(kept, x, np.zeros((), x.element))


@reads("ReverseSequence")
def reverse_sequence(g: Builder, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    steps, ends = np.arange(fixed_size(x.dims, time_axis)), lengths.array[:, None]
    order = np.where(steps < ends, ends - 1 - steps, steps)
    order = np.expand_dims(order if batch_axis == 0 else order.T, tuple(range(2, x.rank)))
    return gather_elements(g, x, g.constant(np.broadcast_to(order, x.dims)), axis=time_axis)


def _known(g: Builder, indices: Value) -> Value:
    return g.constant(indices.array)


def _flat(g: Builder, x: Value) -> Value:
    return g.Reshape(x, shape=(x.size,))


def _counted(dims: Shape) -> Array:
    """Returns each element's position in row-major order."""
    check_folded_size(dims, np.dtype(np.int64))
    return np.arange(fixed_size((math.prod(dims),), 0)).reshape(dims)


def _from_start(g: Builder, indices: Value, sizes: Array) -> Value:
    """Turns negative indices into positive ones."""
    indices = g.Cast(indices, to=np.int64)
    if indices.is_constant:
        require(((-sizes <= indices.array) & (indices.array < sizes)).all(), f"an index is out of range for {sizes}")
    return g.Where(g.Less(indices, 0), g.Add(indices, sizes), indices)


def _element_positions(g: Builder, x: Value, indices: Value, axis: int) -> Value:
    """Returns the row-major positions of the elements that `indices` name along an axis."""
    axis = normal_axis(axis, x.rank)
    require(indices.rank == x.rank, f"indices have rank {indices.rank}, expected the data's rank {x.rank}")
    origins = _counted(x.dims)[tuple(slice(size) for size in with_size(indices.dims, axis, 1))]
    along = _from_start(g, indices, np.array(x.dims[axis]))
    return g.Add(g.Mul(along, math.prod(x.dims[axis + 1 :])), origins)


def _row_positions(g: Builder, x: Value, indices: Value, batch_dims: int) -> Value:
    """Returns the row-major positions of the slices that the tuples in `indices` name."""
    require(batch_dims + indices.dims[-1] <= x.rank, f"indices {shown(indices.dims)} name more axes than {x} has")
    sizes = np.array([fixed_size(x.dims, batch_dims + axis) for axis in range(indices.dims[-1])], np.int64)
    strides = np.array([sizes[axis + 1 :].prod() for axis in range(len(sizes))], np.int64)
    within = reduce(g, "ReduceSum", g.Mul(_from_start(g, indices, sizes), strides), [-1], keepdims=False)
    origins = _counted(x.dims[:batch_dims] + (1,) * (within.rank - batch_dims)) * sizes.prod()
    return g.Add(within, origins) if batch_dims else within


def _scattered(g: Builder, x: Value, positions: Array, updates: Value, reduction: str) -> Value:
    require_choice("reduction", reduction, ["none"])
    require(positions.size == updates.size, f"indices name {positions.size} elements, but updates hold {updates.size}")
    picks = _counted(x.dims)
    if not positions.size:
        return x
    corners = np.unravel_index([positions.min(), positions.max()], x.dims)
    box = [slice(int(first), int(last) + 1) for first, last in corners]
    if np.array_equal(picks[tuple(box)].ravel(), positions.ravel()):  # how PyTorch exports `x[..., a:b] = y`
        return _framed(g, x, g.Reshape(updates, shape=picks[tuple(box)].shape), box, 0)
    picks.ravel()[positions.ravel()] = x.size + np.arange(updates.size)
    return g.Gather(g.Concat(_flat(g, x), _flat(g, updates), axis=0), picks, axis=0)


def _framed(g: Builder, x: Value, inner: Value, box: list[slice], axis: int) -> Value:
    """Returns `x` with `inner` in place of a box."""
    if axis == x.rank:
        return inner
    start, stop = box[axis].start, box[axis].stop
    middle = _framed(g, cut(g, x, axis, start, stop), inner, box, axis + 1)
    return g.Concat(cut(g, x, axis, 0, start), middle, cut(g, x, axis, stop, x.dims[axis]), axis=axis)
