"""Reading an image at positions that are computed at run time, by gathering its pixels and weighing them."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.errors import require
from modelbuild.graph import Builder, Value
from modelbuild.graph.decompositions import move_axis, split_evenly
from modelbuild.graph.indexing import counted
from modelbuild.graph.sampling import Tap, clamped_index, inside_only, is_between, taps_at
from modelbuild.graph.shapes import with_size
from modelbuild.lowering.rewrites.patches import require_exact_indices, window_cells
from modelbuild.lowering.rewrites.standard import standard

MOST_SAMPLING_RATIO = 16  # each of a bin's samples takes nodes of its own
MOST_POOLED_ROWS = 2**28  # elements, after an adaptive RoiAlign has pooled along the height

_NEAR_SAMPLES = 6  # an adaptive bin's samples are over half a cell apart, so at most 5 reach one cell


@standard("GridSample")
def grid_sample_by_gather(
    g: Builder, x: Value, grid: Value, *, mode: str, padding_mode: str, align_corners: bool
) -> Value:
    points = g.Reshape(grid, shape=(x.dims[0], math.prod(grid.dims[1:-1]), x.rank - 2))
    taps = []
    for size, coordinate in zip(x.dims[2:], reversed(split_evenly(g, points, 2, x.rank - 2)), strict=True):
        doubled = g.Mul(g.Add(coordinate, 1.0), size - align_corners)
        position = g.Mul(doubled if align_corners else g.Sub(doubled, 1.0), 0.5)
        along = taps_at(g, position, mode)
        if padding_mode == "zeros":
            along = inside_only(g, along, size)
        elif padding_mode == "reflection":
            along = [Tap(_reflected(g, cell, size, align_corners), weight) for cell, weight in along]
        taps.append(along)
    pixels = reduce(g.Add, _weighed_pixels(g, x, counted((x.dims[0], 1, 1)), taps))
    return g.Reshape(move_axis(g, pixels, -1, 1), shape=g.replacing.result.dims)


@standard("DeformConv")
def deform_conv_by_gather(
    g: Builder,
    x: Value,
    weight: Value,
    offsets: Value,
    bias: Value,
    *mask: Value,
    strides: Shape,
    pads: Shape,
    dilations: Shape,
    group: int,
    offset_group: int,
) -> Value:
    """Samples every cell of every window, and applies the weights to those as a pointwise convolution."""
    (batch, channels, *sizes), kernel, windows = x.dims, weight.dims[2:], offsets.dims[2:]
    images, cells, count = batch * offset_group, math.prod(kernel), math.prod(windows)
    shifts = split_evenly(g, g.Reshape(offsets, shape=(images, cells, len(sizes), count)), 2, len(sizes))
    taps = []
    for axis, regular in enumerate(window_cells(kernel, windows, strides, pads, dilations)):
        which_cell, which_window = (np.indices(dims)[axis].ravel() for dims in (kernel, windows))
        # In two parts, so that no constant has an entry for each cell of each window.
        position = g.Add(shifts[axis], np.float32(regular[which_cell, 0]).reshape(cells, 1, 1))
        position = g.Add(position, np.float32(which_window * strides[axis]))
        along = taps_at(g, g.Reshape(position, shape=(images, cells * count, 1)), "linear")
        taps.append(inside_only(g, along, sizes[axis]))
    planes = g.Reshape(x, shape=(images, channels // offset_group, *sizes))
    samples = reduce(g.Add, _weighed_pixels(g, planes, counted((images, 1, 1)), taps))
    for factors in mask:
        samples = g.Mul(samples, g.Reshape(factors, shape=(images, cells * count, 1)))
    columns = g.Reshape(
        move_axis(g, samples, -1, 1), shape=(batch, channels * cells, count // windows[-1], windows[-1])
    )
    pointwise = g.Reshape(weight, shape=(weight.dims[0], weight.dims[1] * cells, 1, 1))
    return g.Reshape(g.Conv(columns, pointwise, bias, group=group), shape=g.replacing.result.dims)


@standard("RoiAlign")
def roi_align_by_gather(
    g: Builder,
    x: Value,
    boxes: Value,
    images: Value,
    *,
    size: Shape,
    mode: str,
    sampling_ratio: int,
    spatial_scale: float,
    half_pixel: bool,
) -> Value:
    """Combines the pixels around each sample. As in ONNX, "max" takes the greatest of them after they are weighed."""
    corners = g.Sub(g.Mul(boxes, spatial_scale), 0.5 * half_pixel)
    left, top, right, bottom = split_evenly(g, g.Reshape(corners, shape=(images.size, 4, 1, 1)), 1, 4)
    bins = []
    for axis, (start, end) in enumerate([(top, bottom), (left, right)]):
        length = g.Div(g.Sub(end, start) if half_pixel else g.Max(g.Sub(end, start), 1.0), size[axis])
        numbers = np.arange(size[axis], dtype=np.float32).reshape(with_size((1, 1, 1, 1), axis + 1, size[axis]))
        bins.append((g.Add(start, g.Mul(length, numbers)), length))
    if not sampling_ratio:
        require(mode == "avg", "mode='max' has an exact form only with a sampling_ratio above 0")
        return _adaptive_means(g, x, images, bins)
    limit = MOST_SAMPLING_RATIO
    require(sampling_ratio <= limit, f"sampling_ratio is {sampling_ratio}, past the limit of {limit} on this runtime")
    taps: list[list[Tap]] = [[], []]
    for axis, ((start, length), cells) in enumerate(zip(bins, x.dims[2:], strict=True)):
        for sample in range(sampling_ratio):
            position = g.Add(start, g.Div(g.Mul(length, sample + 0.5), sampling_ratio))
            is_near = g.Cast(is_between(g, position, -1, cells), to=np.float32)
            along = taps_at(g, g.Clip(position, low=0, high=cells - 1), "linear")
            taps[axis] += [Tap(cell, g.Mul(weight, is_near)) for cell, weight in along]
    terms = _weighed_pixels(g, x, g.Reshape(images, shape=(images.size, 1, 1, 1)), taps)
    pooled = reduce(g.Max, terms) if mode == "max" else g.Div(reduce(g.Add, terms), sampling_ratio**2)
    return move_axis(g, pooled, -1, 1)


def _adaptive_means(g: Builder, x: Value, images: Value, bins: Sequence[tuple[Value, Value]]) -> Value:
    """Pools by two matrices for each box, since the number of its samples is known only at run time."""
    (batch, channels, height, width), count, rows = x.dims, images.size, bins[0][0].dims[1]
    elements = count * rows * width * channels
    found = f"with sampling_ratio=0 it needs a tensor of {elements:,} elements"
    require(elements <= MOST_POOLED_ROWS, f"{found}, past the limit of {MOST_POOLED_ROWS:,} on this runtime")
    down, across = (_bin_weights(g, *along, cells) for along, cells in zip(bins, (height, width), strict=True))
    if batch > 1:
        is_own = g.Equal(g.Reshape(images, shape=(count, 1, 1, 1)), counted((batch, 1)))
        down = g.Mul(down, g.Cast(is_own, to=np.float32))
    lines = g.Reshape(move_axis(g, x, 1, -1), shape=(batch * height, width * channels))
    pooled = g.MatMul(g.Reshape(down, shape=(count * rows, batch * height)), lines)
    return move_axis(g, g.MatMul(across, g.Reshape(pooled, shape=(count, rows, width, channels))), -1, 1)


def _bin_weights(g: Builder, start: Value, length: Value, size: int) -> Value:
    """Returns the share of each cell, along the last axis, in the mean of each bin's `ceil(length)` samples."""
    cells, samples = np.arange(size, dtype=np.float32), g.Ceil(length)
    divisor = g.Max(samples, 1.0)
    first = g.Floor(g.Sub(g.Div(g.Sub(cells - 1, start), g.Max(g.Div(length, divisor), 0.5)), 0.5))
    first = g.Max(g.Min(first, g.Sub(samples, 1.0)), 0.0)
    shares = []
    for step in range(_NEAR_SAMPLES):
        sample = g.Add(first, step + 0.5)
        position = g.Add(start, g.Div(g.Mul(sample, length), divisor))
        counts = g.And(g.Less(sample, samples), is_between(g, position, -1, size))
        share = g.Max(g.Sub(1.0, g.Abs(g.Sub(g.Clip(position, low=0, high=size - 1), cells))), 0.0)
        shares.append(g.Mul(share, g.Cast(counts, to=np.float32)))
    return g.Div(reduce(g.Add, shares), divisor)


def _reflected(g: Builder, cell: Value, size: int, align_corners: bool) -> Value:
    """Mirrors cells into the axis, about the centres of its outer cells or else about its edges."""
    period = max(2 * (size - align_corners), 1)
    phase = g.Sub(cell, g.Mul(g.Floor(g.Div(g.Add(cell, 0.5), period)), period))
    return g.Min(phase, g.Sub(period - (not align_corners), phase))


def _weighed_pixels(g: Builder, x: Value, images: Value | Array, taps: Sequence[Sequence[Tap]]) -> Iterator[Value]:
    """Yields the pixels, channels last, that each choice of a tap for every spatial axis reads, times their weights.

    `images` names the entry of the batch. It and the taps broadcast together, and end in an axis of size 1.
    """
    batch, channels, *sizes = x.dims
    require_exact_indices(batch * math.prod(sizes))
    pixels = g.Reshape(move_axis(g, x, 1, -1), shape=(batch * math.prod(sizes), channels))
    starts = [g.Mul(images, math.prod(sizes))] if batch > 1 else []
    rows = [
        [(g.Mul(clamped_index(g, cell, size), math.prod(sizes[axis + 1 :])), weight) for cell, weight in along]
        for axis, (size, along) in enumerate(zip(sizes, taps, strict=True))
    ]
    for choice in product(*rows):
        offsets, weights = zip(*choice, strict=True)
        index = reduce(g.Add, [*starts, *offsets])
        picked = g.Gather(pixels, g.Reshape(index, shape=(index.size,)), axis=0)
        yield g.Mul(g.Reshape(picked, shape=(*index.dims[:-1], channels)), reduce(g.Mul, weights))
