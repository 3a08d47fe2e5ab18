"""Layers that move elements, or reduce them along axes."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from modelbuild.base.errors import require, require_choice
from modelbuild.frontends.caffe.readers.table import Repeated, reads, several
from modelbuild.graph import Builder, Value, batches, decompositions
from modelbuild.graph.shapes import fixed_size, normal_axis, shown, with_size


@reads("Split")
def split(g: Builder, x: Value, *, output_count: int) -> list[Value]:
    return [x] * output_count


@reads("Concat")
def concat(g: Builder, *bottoms: Value, axis: int = 1, concat_dim: int | None = None) -> Value:
    return g.Concat(*bottoms, axis=axis if concat_dim is None else concat_dim)


@reads("Slice")
def slice_(
    g: Builder,
    x: Value,
    *,
    axis: int = 1,
    slice_dim: int | None = None,
    slice_point: Repeated[int] = (),
    output_count: int,
) -> Sequence[Value]:
    axis = normal_axis(axis if slice_dim is None else slice_dim, x.rank)
    if not (points := several(slice_point)):
        return decompositions.split_evenly(g, x, axis, output_count)
    require(len(points) == output_count - 1, f"slice_point has {len(points)} entries, expected {output_count - 1}")
    bounds = (0, *points, fixed_size(x.dims, axis))
    return g.apply("Split", x, axis=axis, sizes=[end - start for start, end in pairwise(bounds)])


@reads("Crop")
def crop(g: Builder, x: Value, like: Value, *, axis: int = 2, offset: Repeated[int] = 0) -> Value:
    axes = range(normal_axis(axis, x.rank), x.rank)
    starts = several(offset) * (len(axes) if len(several(offset)) == 1 else 1)
    require(len(starts) == len(axes) and like.rank == x.rank, f"offset={offset} does not crop {x} to {like}")
    ends = [start + fixed_size(like.dims, along) for start, along in zip(starts, axes, strict=True)]
    cropped = g.Slice(x, axes=axes, starts=starts, ends=ends)
    require(cropped.dims[axis:] == like.dims[axis:], f"{shown(like.dims)} at {starts} lies outside {shown(x.dims)}")
    return cropped


@reads("Flatten")
def flatten(g: Builder, x: Value, *, axis: int = 1, end_axis: int = -1) -> Value:
    start, end = normal_axis(axis, x.rank), normal_axis(end_axis, x.rank) + 1
    return g.Reshape(x, shape=(*x.dims[:start], math.prod(x.dims[start:end]), *x.dims[end:]))


@reads("Reshape")
def reshape(g: Builder, x: Value, *, shape: Mapping[str, Repeated[int]], axis: int = 0, num_axes: int = -1) -> Value:
    """Replaces `num_axes` axes from `axis` on with `shape`, in which 0 keeps a size and -1 is inferred."""
    start = axis if axis >= 0 else x.rank + axis + 1
    kept = () if num_axes < 0 else x.dims[start + num_axes :]
    head = g.constant([*[0] * start, *several(shape.get("dim", ())), *kept], np.int64)
    require(min(kept, default=0) >= 0, "the operator works along the dynamic batch")
    return g.Reshape(x, shape=batches.reshape_target(x, head, zero_copies=True))


@reads("Permute")
def permute(g: Builder, x: Value, *, order: Repeated[int] = ()) -> Value:
    """Transposes, with the axes that `order` does not name after those that it does."""
    return g.Transpose(x, perm=[*several(order), *(axis for axis in range(x.rank) if axis not in several(order))])


@reads("ShuffleChannel")
def shuffle_channel(g: Builder, x: Value, *, group: int = 1) -> Value:
    return x if group == 1 else g.ChannelShuffle(x, group=group)


@reads("Tile")
def tile(g: Builder, x: Value, *, tiles: int, axis: int = 1) -> Value:
    return g.Tile(x, repeats=with_size((1,) * x.rank, normal_axis(axis, x.rank), tiles))


@reads("Reduction")
def reduction(g: Builder, x: Value, *, operation: str = "SUM", axis: int = 0, coeff: float = 1.0) -> Value:
    require_choice("operation", operation, ("SUM", "ASUM", "SUMSQ", "MEAN"))
    terms = g.Abs(x) if operation == "ASUM" else g.Mul(x, x) if operation == "SUMSQ" else x
    op, axes = "ReduceMean" if operation == "MEAN" else "ReduceSum", range(normal_axis(axis, x.rank), x.rank)
    total = decompositions.reduce(g, op, terms, axes, keepdims=False)
    return total if coeff == 1 else g.Mul(total, float(coeff))


@reads("ArgMax")
def arg_max(g: Builder, x: Value, *, axis: int | None = None, out_max_val: bool = False, top_k: int = 1) -> Value:
    """Returns indices as floats, and the last of equal maxima wins. With no axis, each image is taken whole."""
    require(top_k == 1, f"top_k={top_k}, but only top_k=1 is supported")
    rows, along = (decompositions.flatten(g, x), 1) if axis is None else (x, axis)
    index = g.Cast(g.ArgMax(rows, axis=along, select_last_index=True), to=x.element)
    if axis is not None:
        return g.ReduceMax(x, axes=[axis]) if out_max_val else index
    found = g.Concat(index, g.ReduceMax(rows, axes=[1]), axis=1) if out_max_val else index
    return g.Reshape(found, shape=found.dims + (1,) * (max(x.rank, 3) - 2))
