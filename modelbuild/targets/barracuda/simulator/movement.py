"""Layers that move or pick values without changing them."""

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import ModelError
from modelbuild.targets.barracuda.model import IMAGE_AXES, Layer, Type
from modelbuild.targets.barracuda.simulator.axes import bounded, chosen_axis, compact, image, matrix, per_axis
from modelbuild.targets.barracuda.simulator.table import simulates


@simulates(Type.Nop, Type.Dropout, Type.Load)
def copy(layer: Layer, x: Array, *unused: Array) -> Array:
    return x


@simulates(Type.Flatten)
def flatten(layer: Layer, x: Array) -> Array:
    return matrix(x)


@simulates(Type.Reshape)
def reshape(layer: Layer, x: Array, like: Array | None = None) -> Array:
    if like is not None and not layer.pool and layer.axis == -1:
        return x.reshape(like.shape)
    sizes = zip(per_axis(layer.pool, x), x.shape, strict=True)
    return x.reshape([max(size or kept, -1) for size, kept in sizes])


@simulates(Type.Transpose)
def transpose(layer: Layer, x: Array) -> Array:
    per_axis(layer.pool, x)
    return (image(x) if len(layer.pool) == len(IMAGE_AXES) else x).transpose(layer.pool)


@simulates(Type.Expand)
def expand(layer: Layer, x: Array) -> Array:
    return np.broadcast_to(x, bounded(map(max, per_axis(layer.pool, x), x.shape)))


@simulates(Type.Tile)
def tile(layer: Layer, x: Array) -> Array:
    repeats = per_axis(layer.pool, x)
    bounded(size * count for size, count in zip(x.shape, repeats, strict=True))
    return np.tile(x, repeats)


@simulates(Type.Concat)
def concat(layer: Layer, *operands: Array) -> Array:
    bounded([sum(operand.size for operand in operands)])
    return np.concatenate(operands, chosen_axis(layer))


@simulates(Type.StridedSlice)
def strided_slice(layer: Layer, x: Array) -> Array:
    lists = per_axis(layer.pad, x, 0), per_axis(layer.pool, x), per_axis(layer.stride, x)
    return x[tuple(map(_selection, x.shape, *lists))]


def _selection(size: int, start: int, end: int, step: int) -> slice:
    # Barracuda rounds the number of steps to the nearest, and reads 0 to 0 as the whole axis.
    first, last = wrapped(start, size), wrapped(end, size)
    if first == last == 0:
        last = size
    first = min(first, size - 1)
    if step == 0:
        return slice(first, first + 1)
    span = last - first if step > 0 else first - last + (end < -size)
    count = max(1, (2 * span + abs(step)) // (2 * abs(step)))
    stop = first + count * step
    return slice(first, stop if stop >= 0 else None, step)


def wrapped(index: int, size: int) -> int:
    return size if index >= size else index % size


@simulates(Type.Gather)
def gather(layer: Layer, x: Array, indices: Array) -> Array:
    axis = chosen_axis(layer, last_by_default=False)
    if len(layer.pool) == 2 and layer.pool[1] > 1:
        raise ModelError(f"the indices have rank {layer.pool[1]}, and only rank 1 is simulated")
    bounded((*x.shape[:axis], indices.size, *x.shape[axis + 1 :]))
    return x.take(_positions(indices, x.shape[axis]).ravel(), axis)


def _positions(indices: Array, size: int) -> Array:
    if not ((indices > -1) & (indices < size)).all():
        raise ModelError(f"the indices run from {indices.min():g} to {indices.max():g}, expected 0 to {size - 1}")
    return indices.astype(np.intp)


@simulates(Type.OneHot)
def one_hot(layer: Layer, indices: Array) -> Array:
    (depth,), (batch, height, width, channels) = layer.pool, image(indices).shape
    rank = layer.axis if layer.axis >= 0 else sum(size > 1 for size in indices.shape)
    if rank > 3 or height > 1 or (rank in (1, 2) and width > 1) or (rank == 1 and channels > 1):
        raise ModelError(f"{list(compact(indices.shape))} is not a tensor of rank {rank}")
    bounded((indices.size, depth))
    hot = np.trunc(indices).reshape(batch, width, 1, channels) == np.arange(depth)[:, None]
    values = np.where(hot, layer.alpha, layer.beta)
    return values.reshape(batch, depth) if rank == 1 else values


@simulates(Type.TopKIndices)
def top_indices(layer: Layer, x: Array, count: Array) -> Array:
    axis, (largest, ordered) = chosen_axis(layer, last_by_default=False), layer.pad
    if not ordered or not np.diff(np.sort(x, axis), axis=axis).all():
        raise ModelError("the results are unsorted or the values tie, and neither is simulated")
    order = np.argsort(-x if largest else x, axis)
    return order.take(range(min(int(count.flat[0]), x.shape[axis])), axis)


@simulates(Type.TopKValues)
def top_values(layer: Layer, x: Array, indices: Array) -> Array:
    axis = chosen_axis(layer, last_by_default=False)
    bounded(map(max, x.shape, indices.shape))
    return np.take_along_axis(x, _positions(indices, x.shape[axis]), axis)
