"""Exact rewrites that only the DSP's kernels call for."""

import math
from functools import partial, reduce
from itertools import product
from typing import Any

import numpy as np

from modelbuild.base.arrays import Shape
from modelbuild.graph import Builder, Value, decompositions
from modelbuild.graph.shapes import with_rank
from modelbuild.lowering.legalization import Rewrite
from modelbuild.lowering.rewrites.convolutions import groups_to_block_diagonal
from modelbuild.targets.hexagon.nnlib import padding_mode

BLOCK = 32  # the kernels work on this many channels at once
WIDEST_FILTER = 31  # a wider one gives wrong numbers, with no error
DEEPEST_INPUT = 32736  # channels of a convolution: the last multiple of a block that fits a signed 16-bit number
_SWAP_HEIGHT_AND_WIDTH = (0, 1, 3, 2)


def without_groups(channels: int, group: int) -> Rewrite:
    # Groups that fit in one block of channels cost nothing more as one dense filter. Others are cut apart first.
    return groups_to_block_diagonal if channels <= BLOCK else partial(in_slices, max(BLOCK * group // channels, 1))


def in_slices(most_groups: int, g: Builder, *operands: Value, group: int, **_: Any) -> Value:
    """Rewrites a grouped Conv or ConvTranspose as several, each with a run of its groups."""
    parts = []
    for first in range(0, group, most_groups):
        last = min(first + most_groups, group)
        shares = [
            decompositions.cut(g, whole, axis, whole.dims[axis] // group * first, whole.dims[axis] // group * last)
            for whole, axis in zip(operands, (1, 0, 0), strict=True)
        ]
        parts.append(g.again(*shares, group=last - first))
    return g.Concat(*parts, axis=1)


def enlarged_to(kernel: Shape, g: Builder, x: Value, weight: Value, bias: Value, *, pads: Shape, **attrs: Any) -> Value:
    """Builds a Conv with zeros around its kernel, placed so that a padding mode fits if any placing does."""
    rows, columns = kernel[0] - weight.dims[2], kernel[1] - weight.dims[3]
    margins = [(top, left, rows - top, columns - left) for top, left in product(range(rows + 1), range(columns + 1))]
    padded = {margin: np.add(pads, margin).tolist() for margin in margins}
    margin = max(margins, key=lambda m: padding_mode(x.dims[2:], kernel, attrs["strides"], padded[m]) is not None)
    return g.again(x, g.Pad(weight, pads=(0, 0, *margin[:2], 0, 0, *margin[2:])), bias, pads=padded[margin])


def turned(g: Builder, x: Value, weight: Value, bias: Value, *, strides: Shape, pads: Shape, **_: Any) -> Value:
    """Builds a Conv on the image with its height and width swapped."""
    x, weight = (g.Transpose(value, perm=_SWAP_HEIGHT_AND_WIDTH) for value in (x, weight))
    top, left, bottom, right = pads
    result = g.again(x, weight, bias, strides=strides[::-1], pads=(left, top, right, bottom))
    return g.Transpose(result, perm=_SWAP_HEIGHT_AND_WIDTH)


def columns_to_channels(g: Builder, x: Value, weight: Value, bias: Value, **_: Any) -> Value:
    """Rewrites an unpadded Conv with its kernel cut into strips, each of which reads a shifted copy of the image."""
    strips = -(-weight.dims[3] // WIDEST_FILTER)
    width = -(-weight.dims[3] // strips)
    x, weight = (g.Pad(value, pads=(*[0] * 7, strips * width - weight.dims[3])) for value in (x, weight))

    def stacked(whole: Value) -> Value:
        length = whole.dims[3] - (strips - 1) * width
        return g.Concat(
            *(decompositions.cut(g, whole, 3, i * width, i * width + length) for i in range(strips)), axis=1
        )

    return g.again(stacked(x), stacked(weight), bias)


def gemm_to_conv(g: Builder, x: Value, weight: Value, bias: Value) -> Value:
    """Rewrites a Gemm as a Conv on images of one pixel."""
    images, filters = (decompositions.unsqueeze(g, value, (2, 3)) for value in (x, weight))
    return decompositions.flatten(g, g.Conv(images, filters, bias))


def channels_to_rows(
    g: Builder, x: Value, weight: Value, bias: Value, *, strides: Shape, pads: Shape, **_: Any
) -> Value:
    """Rewrites a Conv with each row of its image and its kernel cut into several that have a share of the channels."""
    rows = -(-x.dims[1] // DEEPEST_INPUT)
    depth = -(-x.dims[1] // rows)

    def spread(whole: Value) -> Value:
        count, channels, height, width = whole.dims
        even = g.Pad(whole, pads=(0, 0, 0, 0, 0, rows * depth - channels, 0, 0))
        parts = g.Transpose(g.Reshape(even, shape=(count, rows, depth, height, width)), perm=(0, 2, 3, 1, 4))
        return g.Reshape(parts, shape=(count, depth, height * rows, width))

    top, left, bottom, right = pads
    pads = (top * rows, left, bottom * rows, right)
    return g.again(spread(x), spread(weight), bias, strides=(strides[0] * rows, strides[1]), pads=pads)


def in_halves(g: Builder, x: Value, weight: Value, bias: Value, *, strides: Shape, **_: Any) -> Value:
    """Rewrites an unpadded Conv as two, each on half of the batch, or else of the result's rows or columns."""
    dims = g.replacing.result.dims
    axis = next(axis for axis in (0, 2, 3) if dims[axis] > 1)
    stride, span = (strides[axis - 2], weight.dims[axis]) if axis else (1, 1)
    middle = dims[axis] // 2
    halves = [
        g.again(decompositions.cut(g, x, axis, first * stride, (end - 1) * stride + span), weight, bias)
        for first, end in ((0, middle), (middle, dims[axis]))
    ]
    return g.Concat(*halves, axis=axis)


def width_stride_to_slice(g: Builder, *operands: Value, strides: Shape, **_: Any) -> Value:
    """Builds a Conv that computes more columns than are wanted, then a Slice."""
    stride = math.gcd(strides[1], 2)
    dense = g.again(*operands, strides=(strides[0], stride))
    return decompositions.cut(g, dense, 3, 0, dense.dims[3], strides[1] // stride)


def pads_before_blocks(g: Builder, x: Value, *, pads: Shape, **_: Any) -> Value:
    """Builds a SpaceToBatch without padding, after a Pad."""
    return g.again(g.Pad(x, pads=(0, 0, *pads[:2], 0, 0, *pads[2:])), pads=(0, 0, 0, 0))


def with_one_more_block(g: Builder, x: Value, **_: Any) -> Value:
    """Builds a Resize of channels that reach into one more block, and then drops those that it added."""
    channels = x.dims[1]
    wider = g.Pad(x, pads=(0, 0, 0, 0, 0, -channels % BLOCK + 1, 0, 0))
    return decompositions.cut(g, g.again(wider), 1, 0, channels)


def one_window_to_mean(g: Builder, x: Value, *, kernel_shape: Shape, pads: Shape, **_: Any) -> Value:
    """Rewrites an AveragePool with a single window, as the mean of the cells in it."""
    ends = [span - before for span, before in zip(kernel_shape, pads, strict=False)]
    return g.ReduceMean(g.Slice(x, axes=(2, 3), starts=(0, 0), ends=ends), axes=(2, 3))


def average_by_matrices(g: Builder, x: Value, *, kernel_shape: Shape, strides: Shape, pads: Shape, **_: Any) -> Value:
    """Rewrites an AveragePool as a dense layer along each row, and then one along each column."""
    for axis in (1, 0):
        starts = np.arange(g.replacing.result.dims[2 + axis]) * strides[axis] - pads[axis]
        offsets = np.arange(x.dims[3]) - starts[:, None]
        inside = (offsets >= 0) & (offsets < kernel_shape[axis])
        means = decompositions.dense(g, x, g.constant(inside / np.maximum(inside.sum(1, keepdims=True), 1)))
        x = g.Transpose(means, perm=_SWAP_HEIGHT_AND_WIDTH)
    return x


def reduced_axes_last(g: Builder, x: Value, *, axes: Shape) -> Value:
    """Builds a reduction with its axes brought together."""
    moved = g.Transpose(x, perm=_ending_with(axes, x.rank))
    return g.Reshape(g.again(moved, axes=range(x.rank - len(axes), x.rank)), shape=g.replacing.result.dims)


def _ending_with(axes: Shape, rank: int) -> list[int]:
    return [*(axis for axis in range(rank) if axis not in axes), *axes]


def first_operand_in_full(g: Builder, a: Value, b: Value) -> Value:
    """Builds an elementwise operator that broadcasts only its second operand."""
    return g.again(decompositions.broadcast_to(g, a, g.replacing.result.dims), b)


def stacks_in_full(g: Builder, a: Value, b: Value) -> Value:
    """Builds a MatMul that broadcasts neither operand."""
    stack = g.replacing.result.dims[:-2]
    return g.again(*(decompositions.broadcast_to(g, value, (*stack, *value.dims[-2:])) for value in (a, b)))


def div_by_reciprocal(g: Builder, a: Value, b: Value) -> Value:
    return g.Mul(a, g.Reciprocal(b))


def where_by_masks(g: Builder, condition: Value, a: Value, b: Value) -> Value:
    """Rewrites a Where with a constant condition, as the sum of its branches with zeros where they are not taken."""
    terms = [
        g.Where(taken, branch, 0) if branch.is_constant else g.Mul(branch, g.Cast(taken, to=branch.element))
        for taken, branch in ((condition, a), (g.Not(condition), b))
    ]
    kept = [term for term in terms if term.scalar != 0]
    return decompositions.broadcast_to(g, reduce(g.Add, kept), g.replacing.result.dims)


def l2_by_layer_norm(g: Builder, x: Value, *, axes: Shape, epsilon: float) -> Value:
    """Normalises a vector beside its negation. The pair has no mean, so this divides by the root mean square.

    `epsilon` is then added and no longer a floor, which shows only for vectors about as short as its root.
    """
    order = _ending_with(axes, x.rank)
    moved, count = g.Transpose(x, perm=order), math.prod(x.dims[axis] for axis in axes)
    rows = g.Reshape(moved, shape=(x.size // count, count))
    scale, shift = np.full(2 * count, count**-0.5), np.zeros(2 * count)
    pairs = g.LayerNormalization(g.Concat(rows, g.Neg(rows), axis=1), scale, shift, axis=1, epsilon=epsilon / count)
    return g.Transpose(g.Reshape(decompositions.cut(g, pairs, 1, 0, count), shape=moved.dims), perm=np.argsort(order))


def varying_axes(constant: Value, rank: int) -> list[int]:
    """Returns the axes, of a tensor of this rank, along which a constant that broadcasts to it has several entries."""
    return [] if constant.scalar is not None else [a for a, n in enumerate(with_rank(constant.dims, rank)) if n > 1]


def slopes_last(g: Builder, x: Value, slope: Value) -> Value:
    """Builds a PRelu with the axis of its slopes moved to the end."""
    (axis,) = varying_axes(slope, x.rank)
    return decompositions.move_axis(g, g.again(decompositions.move_axis(g, x, axis, -1), slope.array.ravel()), -1, axis)
