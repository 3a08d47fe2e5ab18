"""Operators that move elements and compute none."""

import math
from collections.abc import Sequence
from functools import lru_cache

from modelbuild.base.arrays import Shape
from modelbuild.base.errors import require, require_choice
from modelbuild.graph.shapes import fixed_size, integers, normal_axis, permuted, shown, with_size
from modelbuild.graph.structure import Value
from modelbuild.graph.table import Signature, defines, gives

_OPEN_END = 2**31 - 1  # exporters write "to the end" as this or more


@defines("Reshape")
def reshape(x: Value, *, shape: Sequence[int]) -> Signature:
    """Takes the result's own shape, with nothing left to infer. It also stands for Squeeze, Unsqueeze and Flatten."""
    dims = integers(shape)
    fits = math.prod(dims) == x.size and sum(size < 0 for size in dims) <= 1
    require(fits, lambda: f"{shown(x.dims)} cannot be reshaped to {shown(dims)}")
    return gives(dims, x.element, shape=dims)


@defines("Transpose")
def transpose(x: Value, *, perm: Sequence[int]) -> Signature:
    dims, axes = _transposed(x.dims, *perm)
    return gives(dims, x.element, perm=axes)


@lru_cache(maxsize=1024)  # a source with its channels last has two Transposes for each layer
def _transposed(dims: Shape, *perm: int) -> tuple[Shape, Shape]:
    axes = tuple([normal_axis(axis, len(dims)) for axis in perm])
    require(sorted(axes) == list(range(len(dims))), f"perm={list(axes)} is not a permutation for {shown(dims)}")
    return permuted(dims, axes), axes


@defines("Concat")
def concat(*parts: Value, axis: int) -> Signature:
    require(parts, "there is nothing to join, expected at least one input")
    first = parts[0]
    axis = normal_axis(axis, first.rank)
    alike = {(part.element, part.rank, with_size(part.dims, axis, 0)) for part in parts}
    require(len(alike) == 1, lambda: f"{list(parts)} do not join on axis {axis}")
    sizes = [part.dims[axis] for part in parts]
    require(min(sizes) >= 0 or max(sizes) <= 0, lambda: f"sizes {shown(sizes)} join the dynamic batch to a fixed size")
    return gives(with_size(first.dims, axis, sum(sizes)), first.element, axis=axis)


@defines("Split")
def split(x: Value, *, axis: int, sizes: Sequence[int]) -> Signature:
    axis, sizes = normal_axis(axis, x.rank), integers(sizes)
    fits = sizes and min(sizes) >= 0 and sum(sizes) == fixed_size(x.dims, axis)
    require(fits, lambda: f"axis {axis} of {shown(x.dims)} does not split into {list(sizes)}")
    return Signature([(with_size(x.dims, axis, size), x.element) for size in sizes], {"axis": axis, "sizes": sizes})


@defines("Slice")
def slice_(
    x: Value, *, axes: Sequence[int], starts: Sequence[int], ends: Sequence[int], steps: Sequence[int] | None = None
) -> Signature:
    """Reads bounds as Python does. In canonical form only the axes that are cut remain, in order, each start is an
    index, and each end is one past the last index taken, which is `-size - 1` for a backward slice that takes index 0.
    """
    steps = [1] * len(axes) if steps is None else steps
    fits = len(axes) == len(starts) == len(ends) == len(steps) and all(steps)
    require(fits, lambda: f"the bounds are {axes=}, {starts=}, {ends=}, {steps=}, expected equal lengths and no step 0")
    normal = [normal_axis(axis, x.rank) for axis in axes]
    require(len(set(normal)) == len(normal), lambda: f"axes={normal} names an axis twice")
    dims, cuts = x.dims, []
    for axis, start, end, step in sorted(zip(normal, integers(starts), integers(ends), integers(steps), strict=True)):
        if start == 0 and end >= _OPEN_END and step == 1:
            continue
        size = fixed_size(x.dims, axis)
        taken = range(size)[start:end:step]
        dims = with_size(dims, axis, len(taken))
        if not taken:
            cuts.append((axis, 0, 0, 1))
        elif taken != range(size):
            step = step if len(taken) > 1 else 1
            end = taken[-1] + (1 if step > 0 else -1)
            cuts.append((axis, taken[0], end if end >= 0 else -size - 1, step))
    names = ("axes", "starts", "ends", "steps")
    return gives(dims, x.element, **{name: tuple(cut[i] for cut in cuts) for i, name in enumerate(names)})


@defines("Gather")
def gather(x: Value, indices: Value, *, axis: int) -> Signature:
    """Picks entries along an axis. In canonical form, constant indices are never negative."""
    axis = normal_axis(axis, x.rank)
    size = fixed_size(x.dims, axis)
    require(indices.element.kind == "i", lambda: f"indices have type {indices.element}, expected signed integers")
    if indices.is_constant and indices.size:
        require(-size <= indices.array.min() and indices.array.max() < size, f"an index is outside an axis of {size}")
    return gives((*x.dims[:axis], *indices.dims, *x.dims[axis + 1 :]), x.element, axis=axis)


@defines("Pad")
def pad(x: Value, *, pads: Sequence[int], mode: str = "constant", value: float = 0.0) -> Signature:
    """Pads by every axis' start, then every axis' end. No amount is negative."""
    pads = integers(pads)
    require(len(pads) == 2 * x.rank and min(pads, default=0) >= 0, f"pads={list(pads)} does not fit {shown(x.dims)}")
    require_choice("mode", mode, ("constant", "reflect", "edge"))
    dims = x.dims
    for axis, (before, after) in enumerate(zip(pads[: x.rank], pads[x.rank :], strict=True)):
        if before or after:
            size = fixed_size(x.dims, axis)
            fits = mode != "reflect" or max(before, after) < size
            require(fits, f"pads={list(pads)} reflects more than an axis of {size} holds")
            dims = with_size(dims, axis, before + size + after)
    return gives(dims, x.element, pads=pads, mode=mode, value=float(value) if mode == "constant" else 0.0)


@defines("Tile")
def tile(x: Value, *, repeats: Sequence[int]) -> Signature:
    """Repeats a tensor, and also stands for Expand."""
    repeats = integers(repeats)
    fits = len(repeats) == x.rank and min(repeats, default=0) >= 0
    require(fits, lambda: f"{list(repeats)} cannot tile {shown(x.dims)}")
    return gives(tuple(size * times for size, times in zip(x.dims, repeats, strict=True)), x.element, repeats=repeats)
