"""Convolutions and dense layers in forms that more runtimes have."""

from typing import Any

import numpy as np

from modelbuild.base.arrays import Shape
from modelbuild.graph import Builder, Value, decompositions
from modelbuild.graph.shapes import extent


def groups_to_slices(g: Builder, x: Value, weight: Value, bias: Value, *, group: int, **_: Any) -> Value:
    """Builds a Conv or ConvTranspose for each group."""
    parts = [decompositions.split_evenly(g, whole, axis, group) for whole, axis in ((x, 1), (weight, 0), (bias, 0))]
    return g.Concat(*(g.again(*operands, group=1) for operands in zip(*parts, strict=True)), axis=1)


def groups_to_block_diagonal(g: Builder, x: Value, weight: Value, bias: Value, *, group: int, **_: Any) -> Value:
    """Builds one Conv or ConvTranspose, with zeros between the groups. It costs `group` times the work."""
    rows, columns, *kernel = weight.dims
    blocks = np.zeros((group, rows // group, group, columns, *kernel), np.float32)
    blocks[range(group), :, range(group)] = weight.array.reshape(group, -1, columns, *kernel)
    return g.again(x, blocks.reshape(rows, group * columns, *kernel), bias, group=1)


def multiplier_to_gather(g: Builder, x: Value, weight: Value, bias: Value, *, group: int, **_: Any) -> Value:
    """Rewrites a depthwise Conv with several filters to a channel as one on channels repeated as often."""
    outputs = weight.dims[0]
    return g.again(g.Gather(x, np.arange(outputs) // (outputs // group), axis=1), weight, bias, group=outputs)


def multiplier_to_shuffle(g: Builder, x: Value, weight: Value, bias: Value, *, group: int, **_: Any) -> Value:
    """Builds a depthwise Conv for each filter of a channel, then joins and interleaves their results."""
    multiplier, outputs = weight.dims[0] // group, weight.dims[0]
    parts = [
        g.again(x, *(decompositions.cut(g, whole, 0, first, outputs, multiplier) for whole in (weight, bias)))
        for first in range(multiplier)
    ]
    return g.ChannelShuffle(g.Concat(*parts, axis=1), group=multiplier)


def dilation_to_zeros(g: Builder, x: Value, weight: Value, bias: Value, *, dilations: Shape, **_: Any) -> Value:
    """Builds a Conv or ConvTranspose with zeros between the kernel's cells."""
    spread = np.zeros((*weight.dims[:2], *map(extent, weight.dims[2:], dilations)), np.float32)
    spread[:, :, *(slice(None, None, dilation) for dilation in dilations)] = weight.array
    return g.again(x, spread, bias, dilations=None)


def dilation_to_batches(
    g: Builder, x: Value, weight: Value, bias: Value, *, dilations: Shape, pads: Shape, **_: Any
) -> Value:
    """Rewrites a dilated Conv of stride 1 as a plain one between SpaceToBatch and BatchToSpace."""
    surplus = [-(x.dims[2 + axis] + pads[axis] + pads[2 + axis]) % dilations[axis] for axis in (0, 1)]
    blocks = g.SpaceToBatch(x, block=dilations, pads=(*pads[:2], pads[2] + surplus[0], pads[3] + surplus[1]))
    plain = g.again(blocks, weight, bias, dilations=None, pads=None)
    return g.BatchToSpace(plain, block=dilations, crops=(0, 0, *surplus))


def pads_to_pad(g: Builder, x: Value, weight: Value, bias: Value, *, pads: Shape, **_: Any) -> Value:
    """Builds a Conv without padding, after a Pad."""
    return g.again(g.Pad(x, pads=(0, 0, *pads[:2], 0, 0, *pads[2:])), weight, bias, pads=None)


def crops_to_slice(g: Builder, x: Value, weight: Value, bias: Value, *, pads: Shape, **_: Any) -> Value:
    """Builds a ConvTranspose without padding, then a Slice."""
    whole = g.again(x, weight, bias, pads=None)
    return decompositions.pad(g, whole, [-amount for amount in (0, 0, *pads[:2], 0, 0, *pads[2:])])


def output_padding_to_zeros(
    g: Builder, x: Value, weight: Value, bias: Value, *, output_padding: Shape, dilations: Shape, **_: Any
) -> Value:
    """Builds a ConvTranspose whose kernel ends in zeros, which reach the extra output."""
    if max(dilations) > 1:
        return dilation_to_zeros(g, x, weight, bias, dilations=dilations)
    return g.again(x, g.Pad(weight, pads=(0, 0, 0, 0, 0, 0, *output_padding)), bias, output_padding=None)


def transposed_to_conv(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value,
    *,
    strides: Shape,
    pads: Shape,
    dilations: Shape,
    output_padding: Shape,
    group: int,
) -> Value:
    """Rewrites a ConvTranspose as a Conv with the flipped kernel, on the input with zeros between its cells."""
    for axis, stride in enumerate(strides, start=2):
        if stride > 1:
            spaced = np.full((x.dims[axis] - 1) * stride + 1, x.dims[axis])
            spaced[::stride] = range(x.dims[axis])
            x = g.Gather(g.Pad(x, pads=[index == 4 + axis for index in range(8)]), spaced, axis=axis)
    inputs, outputs, *kernel = weight.dims
    flipped = weight.array[..., ::-1, ::-1].reshape(group, inputs // group, outputs, *kernel).swapaxes(1, 2)
    reach = [extent(size, dilation) - 1 for size, dilation in zip(kernel, dilations, strict=True)]
    margins = [full - crop + extra for full, crop, extra in zip(reach * 2, pads, (0, 0, *output_padding), strict=True)]
    x = decompositions.pad(g, x, [min(margin, 0) for margin in (0, 0, *margins[:2], 0, 0, *margins[2:])])
    filters = flipped.reshape(group * outputs, inputs // group, *kernel)
    return g.Conv(x, filters, bias, pads=[max(margin, 0) for margin in margins], dilations=dilations, group=group)
