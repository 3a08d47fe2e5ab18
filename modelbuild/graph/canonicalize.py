"""Nodes that the builder never makes, because a simpler form means the same."""

import math
from collections.abc import Sequence
from typing import Any

from modelbuild.base.arrays import Shape
from modelbuild.graph.builder import Builder
from modelbuild.graph.operators.reductions import REDUCTIONS
from modelbuild.graph.shapes import permuted
from modelbuild.graph.structure import Value
from modelbuild.graph.table import CANONICALIZERS


@CANONICALIZERS.register("Identity")
def _identity(g: Builder, x: Value) -> Value:
    return x


@CANONICALIZERS.register("Cast")
def _cast(g: Builder, x: Value, *, to: str) -> Value | None:
    return x if x.element == to else None


@CANONICALIZERS.register("Clip")
def _clip(g: Builder, x: Value, *, low: float, high: float) -> Value | None:
    if high < math.inf:
        return None
    return x if low == -math.inf else g.Relu(x) if low == 0 else None


@CANONICALIZERS.register("Reshape")
def _reshape(g: Builder, x: Value, *, shape: Shape) -> Value | None:
    if earlier := x.made_by("Reshape"):
        return g.Reshape(earlier.operands[0], shape=shape)
    return x if shape == x.dims else None


@CANONICALIZERS.register("Transpose")
def _transpose(g: Builder, x: Value, *, perm: Shape) -> Value | None:
    if perm == (unmoved := tuple(range(x.rank))):
        return x
    if earlier := x.made_by("Transpose"):
        (first,), both = earlier.operands, permuted(earlier.attrs["perm"], perm)
        return first if both == unmoved else g.Transpose(first, perm=both)
    return None


@CANONICALIZERS.register("Concat")
def _concat(g: Builder, *parts: Value, axis: int) -> Value | None:
    filled = [part for part in parts if part.dims[axis]]
    if len(filled) == 1:
        return filled[0]
    return g.Concat(*filled, axis=axis) if len(filled) < len(parts) else None


@CANONICALIZERS.register("Split")
def _split(g: Builder, x: Value, *, axis: int, sizes: Shape) -> Sequence[Value] | None:
    if len(sizes) > 1 and all(sizes):
        return None
    starts = [sum(sizes[:index]) for index in range(len(sizes))]
    return [g.Slice(x, axes=[axis], starts=[at], ends=[at + size]) for at, size in zip(starts, sizes, strict=True)]


@CANONICALIZERS.register("Slice")
def _slice(g: Builder, x: Value, *, axes: Shape, **_: Shape) -> Value | None:
    return None if axes else x


@CANONICALIZERS.register("Gather")
def _gather(g: Builder, x: Value, indices: Value, *, axis: int) -> Value | None:
    if indices.is_constant and indices.array.min() < 0:
        return g.Gather(x, indices.array % x.dims[axis], axis=axis)
    return None


@CANONICALIZERS.register("ScatterElements")
def _scatter(g: Builder, x: Value, indices: Value, updates: Value, *, axis: int, reduction: str) -> Value | None:
    """Leaves it to broadcasting to repeat the indices, so that whole rows can be written."""
    if not updates.size:
        return x
    fewer = indices
    if (tile := indices.made_by("Tile")) and tile.attrs["repeats"][axis] == 1:
        (once,) = tile.operands
        fewer = once if all(1 in pair for pair in zip(once.dims, tile.attrs["repeats"], strict=True)) else indices
    for other in range(x.rank if indices.is_constant else 0):
        if other != axis and fewer.dims[other] > 1 and (fewer.array == fewer.array.take([0], other)).all():
            fewer = g.constant(fewer.array.take([0], other))
    return None if fewer is indices else g.ScatterElements(x, fewer, updates, axis=axis, reduction=reduction)


@CANONICALIZERS.register("Pad")
def _pad(g: Builder, x: Value, *, pads: Shape, **_: Any) -> Value | None:
    return None if any(pads) else x


@CANONICALIZERS.register("Tile")
def _tile(g: Builder, x: Value, *, repeats: Shape) -> Value | None:
    return x if all(times == 1 for times in repeats) else None


@CANONICALIZERS.register(*REDUCTIONS)
def _reduction(g: Builder, x: Value, *, axes: Shape) -> Value | None:
    return x if all(x.dims[axis] == 1 for axis in axes) else None


@CANONICALIZERS.register("MaxPool", "AveragePool")
def _pool(g: Builder, x: Value, *, kernel_shape: Shape, strides: Shape, **_: Shape) -> Value | None:
    return x if max(*kernel_shape, *strides) == 1 else None


@CANONICALIZERS.register("DepthToSpace", "SpaceToDepth")
def _blocks(g: Builder, x: Value, *, blocksize: int, **_: str) -> Value | None:
    return x if blocksize == 1 else None


@CANONICALIZERS.register("RepeatBatch")
def _repeat_batch(g: Builder, x: Value, like: Value, *, axis: int) -> Value | None:
    if like.dims[0] < 0:
        return None
    return g.Tile(x, repeats=[like.dims[0] if index == axis else 1 for index in range(x.rank)])
