"""Gathers and scatters with ONNX's meaning, from Gather and ScatterElements. A negative index counts from the end."""

import math

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.errors import require
from modelbuild.graph.builder import Builder, check_folded_size
from modelbuild.graph.decompositions import broadcast_to, cut, reduce
from modelbuild.graph.shapes import fixed_size, normal_axis, shown, with_size
from modelbuild.graph.structure import Value


def gather_elements(g: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    """Picks one element along the axis for each index, as NumPy's take_along_axis does."""
    return g.Gather(flat(g, x), _element_positions(g, x, indices, axis), axis=0)


def gather_nd(g: Builder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    """Picks the slices that the tuples along the last axis of `indices` name."""
    return g.Gather(_rows(g, x, batch_dims + _tuple_size(indices)), _row_positions(g, x, indices, batch_dims), axis=0)


def take_along(g: Builder, x: Value, indices: Value, *, axis: int) -> Value:
    """Picks along the axis by indices that broadcast along the others, and so moves whole rows. None is negative."""
    if indices.size == indices.dims[axis]:
        return g.Gather(x, flat(g, indices), axis=axis)
    depth = 1 + max(at for at, size in enumerate(indices.dims) if size != 1 or at == axis)
    along = g.Mul(g.Reshape(indices, shape=indices.dims[:depth]), math.prod(x.dims[axis + 1 : depth]))
    origins = counted(x.dims[:depth]).take([0], axis).astype(indices.element)
    picked = g.Gather(_rows(g, x, depth), flat(g, g.Add(along, origins)), axis=0)
    return g.Reshape(picked, shape=with_size(x.dims, axis, indices.dims[axis]))


def scatter_elements(
    g: Builder, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    """Writes one element along the axis for each index. The reduction may also be "mean", which counts the data."""
    if indices.is_constant and reduction == "none":
        return _scattered(g, x, _element_positions(g, x, indices, axis).array, updates)
    axis = normal_axis(axis, x.rank)
    require(indices.dims == updates.dims, f"indices have shape {shown(indices.dims)}, expected {shown(updates.dims)}")
    require(indices.rank == x.rank, f"indices have rank {indices.rank}, expected the data's rank {x.rank}")
    box = {at: slice(0, size) for at, size in enumerate(indices.dims) if at != axis and size != x.dims[at]}
    corner = g.Slice(x, axes=list(box), starts=[0] * len(box), ends=[bounds.stop for bounds in box.values()])
    return _framed(g, x, _written(g, corner, indices, updates, axis, reduction), box)


def scatter_nd(g: Builder, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    """Writes the slices that the tuples along the last axis of `indices` name."""
    depth = _tuple_size(indices)
    if indices.is_constant and reduction == "none":
        row = math.prod(x.dims[depth:])
        return _scattered(g, x, _row_positions(g, x, indices, 0).array[..., None] * row + counted((row,)), updates)
    dims, count = (*indices.dims[:-1], *x.dims[depth:]), math.prod(indices.dims[:-1])
    require(updates.dims == dims, f"updates have shape {shown(updates.dims)}, expected {shown(dims)}")
    rows = _rows(g, x, depth)
    positions = indices if depth == 1 else _row_positions(g, x, indices, 0)
    column = g.Reshape(positions, shape=with_size((1,) * rows.rank, 0, count))
    new = g.Reshape(updates, shape=with_size(rows.dims, 0, count))
    return g.Reshape(_written(g, rows, column, new, 0, reduction), shape=x.dims)


def update_along(g: Builder, x: Value, update: Value, start: Value, *, axis: int, circular: bool = False) -> Value:
    """Writes `update` from `start` on along an axis, as a key-value cache is written.

    `start` is one integer, or one for each entry of the first axis. If `circular`, the positions wrap round.
    """
    axis = normal_axis(axis, x.rank)
    require(update.rank == x.rank, f"the update has shape {shown(update.dims)}, expected rank {x.rank}")
    count, size, ones = fixed_size(update.dims, axis), fixed_size(x.dims, axis), (1,) * x.rank
    require(count <= size, f"the update has {count} entries along axis {axis}, expected at most {size}")
    positions = g.Reshape(start, shape=with_size(ones, 0, start.size))
    if count > 1:
        positions = g.Add(positions, np.arange(count, dtype=start.element).reshape(with_size(ones, axis, count)))
    if circular:
        positions = g.Sub(positions, g.Mul(g.Div(positions, size), size))
    return g.ScatterElements(x, positions, update, axis=axis)


def flat(g: Builder, x: Value) -> Value:
    return g.Reshape(x, shape=(x.size,))


def counted(dims: Shape) -> Array:
    """Returns each element's position in row-major order."""
    check_folded_size(dims, np.dtype(np.int64))
    return np.arange(fixed_size((math.prod(dims),), 0)).reshape(dims)


def from_start(g: Builder, indices: Value, sizes: Array) -> Value:
    """Turns negative indices into positive ones."""
    indices = g.Cast(indices, to=np.int64)
    if indices.is_constant:
        require(((-sizes <= indices.array) & (indices.array < sizes)).all(), f"an index is out of range for {sizes}")
    return g.Where(g.Less(indices, 0), g.Add(indices, sizes), indices)


def _tuple_size(indices: Value) -> int:
    require(indices.rank > 0, "the indices are a scalar, expected tuples along a last axis")
    return fixed_size(indices.dims, -1)


def _rows(g: Builder, x: Value, depth: int) -> Value:
    return g.Reshape(x, shape=(math.prod(x.dims[:depth]), *x.dims[depth:]))


def _element_positions(g: Builder, x: Value, indices: Value, axis: int) -> Value:
    """Returns the row-major positions of the elements that `indices` name along an axis."""
    axis = normal_axis(axis, x.rank)
    require(indices.rank == x.rank, f"indices have rank {indices.rank}, expected the data's rank {x.rank}")
    origins = counted(x.dims)[tuple(slice(size) for size in with_size(indices.dims, axis, 1))]
    along = from_start(g, indices, np.array(x.dims[axis]))
    return g.Add(g.Mul(along, math.prod(x.dims[axis + 1 :])), origins)


def _row_positions(g: Builder, x: Value, indices: Value, batch_dims: int) -> Value:
    """Returns the row-major positions of the slices that the tuples in `indices` name."""
    require(batch_dims + indices.dims[-1] <= x.rank, f"indices {shown(indices.dims)} name more axes than {x} has")
    sizes = np.array([fixed_size(x.dims, batch_dims + axis) for axis in range(indices.dims[-1])], np.int64)
    strides = np.array([sizes[axis + 1 :].prod() for axis in range(len(sizes))], np.int64)
    within = reduce(g, "ReduceSum", g.Mul(from_start(g, indices, sizes), strides), [-1], keepdims=False)
    origins = counted(x.dims[:batch_dims] + (1,) * (within.rank - batch_dims)) * sizes.prod()
    return g.Add(within, origins) if batch_dims else within


def _written(g: Builder, x: Value, indices: Value, updates: Value, axis: int, reduction: str) -> Value:
    if reduction != "mean":
        return g.ScatterElements(x, indices, updates, axis=axis, reduction=reduction)
    require(x.is_float, f"reduction='mean' is given {x.element} data, expected floats")
    ones = [broadcast_to(g, g.constant(1.0), with_size(indices.dims, axis, each.dims[axis])) for each in (x, updates)]
    return g.Div(_written(g, x, indices, updates, axis, "add"), _written(g, ones[0], indices, ones[1], axis, "add"))


def _scattered(g: Builder, x: Value, positions: Array, updates: Value) -> Value:
    """Writes at row-major positions that are known at build time, by moves that every target has."""
    require(positions.size == updates.size, f"indices name {positions.size} elements, but updates hold {updates.size}")
    picks = counted(x.dims)
    if not positions.size:
        return x
    corners = np.unravel_index([positions.min(), positions.max()], x.dims)
    box = [slice(int(first), int(last) + 1) for first, last in corners]
    if np.array_equal(picks[tuple(box)].ravel(), positions.ravel()):  # how PyTorch exports `x[..., a:b] = y`
        return _framed(g, x, g.Reshape(updates, shape=picks[tuple(box)].shape), dict(enumerate(box)))
    picks.ravel()[positions.ravel()] = x.size + np.arange(updates.size)
    return g.Gather(g.Concat(flat(g, x), flat(g, updates), axis=0), picks, axis=0)


def _framed(g: Builder, x: Value, inner: Value, box: dict[int, slice]) -> Value:
    """Returns `x` with `inner` in place of a box, which has bounds along some of the axes."""
    if not box:
        return inner
    (axis, bounds), *others = box.items()
    middle = _framed(g, cut(g, x, axis, bounds.start, bounds.stop), inner, dict(others))
    return g.Concat(cut(g, x, axis, 0, bounds.start), middle, cut(g, x, axis, bounds.stop, x.dims[axis]), axis=axis)
