"""Operators on sliding windows, with each window's cells laid out as a column (im2col)."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.errors import require
from modelbuild.graph import Builder, Value
from modelbuild.graph.decompositions import broadcast_to, move_axis
from modelbuild.graph.indexing import counted, flat
from modelbuild.graph.operators.spatial import window_of
from modelbuild.graph.shapes import with_size
from modelbuild.lowering.rewrites.standard import standard

MOST_POSITIONS = 2**24  # some runtimes hold an index as a float32


def require_exact_indices(count: int) -> None:
    require(count <= MOST_POSITIONS, f"it indexes {count:,} positions, past the limit of {MOST_POSITIONS:,}")


def window_cells(kernel: Shape, windows: Shape, strides: Shape, pads: Shape, dilations: Shape) -> list[Array]:
    """Returns, for each spatial axis, where each cell of each window lies in the input: `[cells, windows]`."""
    return [
        np.arange(cells)[:, None] * dilation + np.arange(count) * stride - pad
        for cells, count, stride, pad, dilation in zip(kernel, windows, strides, pads, dilations, strict=False)
    ]


@standard("Conv")
def conv_by_matmul(
    g: Builder, x: Value, weight: Value, bias: Value, *, strides: Shape, pads: Shape, dilations: Shape, group: int
) -> Value:
    """Computes a convolution whose weights are computed at run time."""
    dims, count = g.replacing.result.dims, x.rank - 2
    padded = g.Pad(x, pads=(0, 0, *pads[:count], 0, 0, *pads[count:]))
    patches = _patches(g, padded, window_cells(weight.dims[2:], dims[2:], strides, (0,) * count, dilations))
    depth = math.prod(weight.dims[1:])
    columns = g.Reshape(patches, shape=(dims[0], group, depth, patches.dims[3]))
    products = g.MatMul(g.Reshape(weight, shape=(1, group, dims[1] // group, depth)), columns)
    return _with_bias(g, g.Reshape(products, shape=dims), bias)


@standard("ConvTranspose")
def conv_transpose_by_matmul(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value,
    *,
    strides: Shape,
    pads: Shape,
    dilations: Shape,
    group: int,
    **_: Any,
) -> Value:
    """Computes a transposed convolution whose weights are computed at run time."""
    dims, kernel, depth = g.replacing.result.dims, weight.dims[2:], x.dims[1] // group
    filters = move_axis(g, g.Reshape(weight, shape=(1, group, depth, math.prod(weight.dims[1:]))), 2, 3)
    products = g.MatMul(filters, g.Reshape(x, shape=(dims[0], group, depth, math.prod(x.dims[2:]))))
    cells = window_cells(kernel, x.dims[2:], strides, pads, dilations)
    return _with_bias(g, _overlaid(g, products, cells, dims), bias)


@standard("Col2Im")
def col2im_by_gather(g: Builder, x: Value, *, size: Shape, kernel_shape: Shape, **window: Shape) -> Value:
    image = g.replacing.result
    windows, _ = window_of(image, kernel_shape, **window)
    return _overlaid(g, x, window_cells(kernel_shape, windows, **window), image.dims)


@standard("MaxPoolWithIndices")
def indices_by_arg_max(g: Builder, x: Value, *, kernel_shape: Shape, **window: Shape) -> tuple[Value, Value]:
    require_exact_indices(x.size)
    dims, sizes = g.replacing.result.dims, x.dims[2:]
    cells = []
    for size, table in zip(sizes, window_cells(kernel_shape, dims[2:], **window), strict=True):
        inside = np.ma.masked_outside(table, 0, size - 1)
        cells.append(table.clip(inside.min(0).filled(0), inside.max(0).filled(0)))  # padding repeats a real cell
    best = g.ArgMax(_patches(g, x, cells), axis=2)
    positions, count = _patches(g, g.constant(counted((1, 1, *sizes))), cells), best.dims[3]
    within = g.Gather(flat(g, positions), flat(g, g.Add(g.Mul(best, count), counted((count,)))), axis=0)
    indices = g.Add(g.Reshape(within, shape=dims), _plane_starts(x.dims))
    return g.MaxPool(x, kernel_shape=kernel_shape, **window), indices


@standard("MaxUnpool")
def unpool_by_comparing(
    g: Builder, x: Value, indices: Value, *, size: Shape, kernel_shape: Shape = (), **window: Shape
) -> Value:
    """Compares each position with the indices of the windows that hold it. Where those are unknown, it scatters."""
    dims, zero = g.replacing.result.dims, g.constant(0.0)
    require_exact_indices(math.prod(dims))
    if not kernel_shape:
        zeros = broadcast_to(g, zero, [math.prod(dims)])
        return g.Reshape(g.ScatterElements(zeros, flat(g, indices), flat(g, x), axis=0), shape=dims)
    within, positions, result = g.Sub(indices, _plane_starts(dims)), g.constant(counted((1, 1, *size))), zero
    tables = window_cells(kernel_shape, x.dims[2:], **window)
    holders = [_holders(table.T, length) % table.size // len(table) for table, length in zip(tables, size, strict=True)]
    for choice in product(*(np.sort(windows, axis=0) for windows in holders)):  # the last of equal indices wins
        named, values = within, x
        for axis, windows in enumerate(choice, start=2):
            named, values = (g.Gather(each, windows, axis=axis) for each in (named, values))
        result = g.Where(g.Equal(named, positions), values, result)
    return result


def _patches(g: Builder, x: Value, cells: Sequence[Array]) -> Value:
    """Gathers each window's cells, as `[batch, channels, cells, windows]`."""
    (batch, channels, *_), count = x.dims, len(cells)
    for axis, table in enumerate(cells, start=2):
        if not np.array_equal(table.ravel(), np.arange(x.dims[axis])):
            x = g.Gather(x, table.ravel(), axis=axis)
    apart = g.Reshape(x, shape=(batch * channels, *(size for table in cells for size in table.shape)))
    moved = g.Transpose(apart, perm=(0, *range(1, 2 * count, 2), *range(2, 2 * count + 1, 2)))
    return g.Reshape(moved, shape=(batch, channels, math.prod(moved.dims[1:-count]), math.prod(moved.dims[-count:])))


def _overlaid(g: Builder, patches: Value, cells: Sequence[Array], dims: Shape) -> Value:
    """Undoes `_patches`, but adds up the cells that lie at one position and drops those outside `dims`."""
    kernel, windows = zip(*(table.shape for table in cells), strict=True)
    apart = g.Reshape(patches, shape=(dims[0] * dims[1], *kernel, *windows))
    moved = g.Transpose(apart, perm=(0, *(1 + at + part * len(cells) for at in range(len(cells)) for part in (0, 1))))
    x = g.Reshape(moved, shape=(*dims[:2], *(table.size for table in cells)))
    for axis, table in enumerate(cells, start=2):
        holders = _holders(table, dims[axis])
        if (holders == table.size).any():
            x = g.Pad(x, pads=with_size((0,) * 2 * x.rank, x.rank + axis, 1))
        x = reduce(g.Add, [g.Gather(x, row, axis=axis) for row in holders])
    return x


def _holders(table: Array, size: int) -> Array:
    """Returns which entries of a table hold each position, in order down a column. `table.size` pads the columns."""
    (entries,) = np.nonzero((table.ravel() >= 0) & (table.ravel() < size))
    entries = entries[table.ravel()[entries].argsort(kind="stable")]
    positions = table.ravel()[entries]
    ranks = np.arange(len(entries)) - positions.searchsorted(positions)
    holders = np.full((ranks.max(initial=0) + 1, size), table.size)
    holders[ranks, positions] = entries
    return holders


def _plane_starts(dims: Shape) -> Array:
    return counted((*dims[:2], *(1,) * len(dims[2:]))) * math.prod(dims[2:])


def _with_bias(g: Builder, x: Value, bias: Value) -> Value:
    return x if bias.scalar == 0 else g.Add(x, g.Reshape(bias, shape=with_size((1,) * x.rank, 1, bias.size)))
