"""One way of moving elements, by another."""

import math
from itertools import accumulate
from typing import Any

import numpy as np

from modelbuild.base.arrays import Shape
from modelbuild.graph import Builder, Value
from modelbuild.graph.decompositions import broadcast_to, cut, move_axis, pad_by_gather
from modelbuild.graph.shapes import with_size
from modelbuild.lowering.rewrites.standard import standard


@standard("Split")
def split_by_slices(g: Builder, x: Value, *, axis: int, sizes: Shape) -> list[Value]:
    return [cut(g, x, axis, end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]


def slice_by_gather(g: Builder, x: Value, *, axes: Shape, starts: Shape, ends: Shape, steps: Shape) -> Value:
    for axis, bounds in zip(axes, map(slice, starts, ends, steps), strict=True):
        x = g.Gather(x, np.arange(x.dims[axis])[bounds], axis=axis)
    return x


@standard("Tile")
def tile_by_concat(g: Builder, x: Value, *, repeats: Shape) -> Value:
    for axis, times in enumerate(repeats):
        x = g.Concat(*[x] * times, axis=axis)
    return x


@standard("Pad")
def pad_by_concat(g: Builder, x: Value, *, pads: Shape, mode: str, value: float) -> Value:
    """Pads with a constant by Concat, and in the other modes by Gather."""
    if mode != "constant":
        return pad_by_gather(g, x, pads=pads, mode=mode)
    filler = g.constant(value, x.element)
    for axis, amounts in enumerate(zip(pads[: x.rank], pads[x.rank :], strict=True)):
        before, after = ([broadcast_to(g, filler, with_size(x.dims, axis, n))] if n else [] for n in amounts)
        x = g.Concat(*before, x, *after, axis=axis)
    return x


@standard("DepthToSpace")
def depth_to_space_by_transpose(g: Builder, x: Value, *, blocksize: int, mode: str) -> Value:
    batch, channels, height, width = x.dims
    depth, block = channels // blocksize**2, (blocksize, blocksize)
    factors, perm = ((*block, depth), (0, 3, 4, 1, 5, 2)) if mode == "DCR" else ((depth, *block), (0, 1, 4, 2, 5, 3))
    moved = g.Transpose(g.Reshape(x, shape=(batch, *factors, height, width)), perm=perm)
    return g.Reshape(moved, shape=(batch, depth, height * blocksize, width * blocksize))


def crd_by_shuffle(g: Builder, x: Value, *, blocksize: int, mode: str) -> Value:
    """Rewrites DepthToSpace in PyTorch's order as a channel shuffle and DepthToSpace in TensorFlow's."""
    return g.DepthToSpace(g.ChannelShuffle(x, group=x.dims[1] // blocksize**2), blocksize=blocksize)


@standard("SpaceToDepth")
def space_to_depth_by_transpose(g: Builder, x: Value, *, blocksize: int) -> Value:
    batch, channels, height, width = x.dims
    blocks = g.Reshape(x, shape=(batch, channels, height // blocksize, blocksize, width // blocksize, blocksize))
    moved = g.Transpose(blocks, perm=(0, 3, 5, 1, 2, 4))
    return g.Reshape(moved, shape=(batch, channels * blocksize**2, height // blocksize, width // blocksize))


def along_last_axis(g: Builder, x: Value, *, axis: int, **_: Any) -> Value:
    """Applies an operator that has one `axis` to the rows of a matrix."""
    moved = move_axis(g, x, axis, -1)
    rows = g.again(g.Reshape(moved, shape=(math.prod(moved.dims[:-1]), moved.dims[-1])), axis=1)
    return move_axis(g, g.Reshape(rows, shape=(*moved.dims[:-1], rows.dims[1])), -1, axis)
