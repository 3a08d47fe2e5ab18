"""Reading an image between its cells, and pooling with indices, for any frontend and for the rewrites."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.graph import resampling
from modelbuild.graph.builder import Builder, check_folded_size
from modelbuild.graph.decompositions import dense, move_axis, pool_pads, squeeze, unsqueeze, window_of_signal
from modelbuild.graph.indexing import counted
from modelbuild.graph.shapes import fixed_size, with_size
from modelbuild.graph.structure import Node, Value
from modelbuild.graph.table import FLOAT

_MOST_GATHERS = 4  # with more taps than a cubic filter has, one matrix product is faster
_ROUNDINGS = {
    "even": ("Round", 0),
    "floor": ("Floor", 0),
    "ceil": ("Ceil", 0),
    "round_prefer_floor": ("Ceil", -0.5),
    "round_prefer_ceil": ("Floor", 0.5),
}


class Tap(NamedTuple):
    """Holds one of the cells that each position reads along an axis, as a whole float, and its share."""

    cell: Value
    weight: Value


def resample(g: Builder, x: Value, axis: int, indices: Array, weights: Array) -> Value:
    """Applies constant taps, as `resampling` gives them, along an axis."""
    old = fixed_size(x.dims, axis)
    taps = [(cells, shares) for cells, shares in zip(indices, weights, strict=True) if shares.any()]
    if len(taps) > _MOST_GATHERS:
        check_folded_size((old, indices.shape[1]), FLOAT)
        matrix = g.constant(resampling.matrix(old, indices, weights).T)
        return move_axis(g, dense(g, move_axis(g, x, axis, -1), matrix), -1, axis)

    def term(cells: Array, shares: Array) -> Value:
        picked = x if np.array_equal(cells, np.arange(old)) else g.Gather(x, cells, axis=axis)
        spread = with_size((1,) * x.rank, axis, len(shares))
        return g.Mul(picked, shares.reshape(spread)) if (shares != 1).any() else picked

    return reduce(g.Add, (term(*tap) for tap in taps))


def area_resize(g: Builder, x: Value, size: Sequence[int], *, align_corners: bool = False) -> Value:
    """Resizes the spatial axes as TensorFlow's ResizeArea does: each cell is the mean of the area that it covers."""
    for axis, new in enumerate(size, start=2):
        x = resample(g, x, axis, *resampling.area_taps(x.dims[axis], new, align_corners=align_corners))
    return x


def taps_at(g: Builder, position: Value, mode: str, *, rounding: str = "even", cubic_a: float = -0.75) -> list[Tap]:
    """Returns the taps of one of Resize's modes, at positions that may be computed at run time."""
    if mode == "nearest":
        op, shift = _ROUNDINGS[rounding]
        return [Tap(g.apply(op, g.Add(position, shift) if shift else position)[0], g.constant(1.0))]
    cell = g.Floor(position)
    past = g.Sub(position, cell)
    short = g.Sub(1.0, past)
    if mode == "linear":
        return [Tap(cell, short), Tap(g.Add(cell, 1.0), past)]

    def near(distance: Value) -> Value:
        return g.Add(g.Mul(g.Sub(g.Mul(distance, cubic_a + 2), cubic_a + 3), g.Mul(distance, distance)), 1.0)

    far = g.Mul(g.Mul(past, short), cubic_a)
    weights = [g.Mul(far, short), near(past), near(short), g.Mul(far, past)]
    return [Tap(g.Add(cell, step) if step else cell, weight) for step, weight in enumerate(weights, start=-1)]


def inside_only(g: Builder, taps: Sequence[Tap], size: int) -> list[Tap]:
    """Takes the weight from each tap that lies outside the axis."""
    return [Tap(cell, g.Mul(weight, g.Cast(is_between(g, cell, 0, size - 1), to=FLOAT))) for cell, weight in taps]


def clamped_index(g: Builder, cell: Value, size: int) -> Value:
    """Returns whole floats as indices into an axis. Even NaN gives one that is in range."""
    return g.Max(g.Cast(g.Clip(cell, low=0, high=size - 1), to=np.int64), 0)


def is_between(g: Builder, x: Value, low: float, high: float) -> Value:
    return g.Equal(g.Clip(x, low=low, high=high), x)


def max_pool_with_indices(g: Builder, x: Value, *, ceil_mode: bool = False, **window: Any) -> tuple[Value, Value]:
    """Applies MaxPool with ONNX's options. Also returns the row-major position in `x` of each first maximum."""
    if x.rank == 3:
        pooled = max_pool_with_indices(g, unsqueeze(g, x, [2]), ceil_mode=ceil_mode, **window_of_signal(window))
        return squeeze(g, pooled[0], [2]), squeeze(g, pooled[1], [2])
    window = {name: given or None for name, given in window.items()}
    window["pads"] = pool_pads(x, ceil_mode=ceil_mode, **window)
    values, indices = g.apply("MaxPoolWithIndices", x, **window)
    if max(*window["kernel_shape"], *(window.get("strides") or [1])) == 1:  # PyTorch's way to number the planes
        return x, g.constant(counted(x.dims), np.int64)
    return values, indices


def max_unpool(g: Builder, x: Value, indices: Value, size: Sequence[int]) -> Value:
    """Writes each element at its row-major position in zeros with the spatial sizes `size`."""
    if x.rank > 5:  # onnxruntime has no kernel for it, and positions are row-major anyway
        x, indices = (g.Reshape(each, shape=(*each.dims[:2], math.prod(each.dims[2:]))) for each in (x, indices))
        return g.Reshape(g.MaxUnpool(x, indices, size=[math.prod(size)]), shape=(*x.dims[:2], *size))
    pool = pool_behind(indices)
    if pool and (pool.operands[0].dims, pool.result.dims) == ((*x.dims[:2], *size), indices.dims):
        return g.MaxUnpool(x, pool.results[1], size=size, **pool.attrs)
    return g.MaxUnpool(x, indices, size=size)


def pool_behind(indices: Value) -> Node | None:
    """Returns the pool whose indices these are, in any shape.

    Exporters subtract the start of each plane from them and add it again, so it sees through constants that cancel.
    """
    offset = np.zeros((), np.int64)
    while node := indices.made_by("Reshape", "Add", "Sub"):
        indices, *others = node.operands if node.op_type != "Add" else sorted(node.operands, key=_is_constant)
        if indices.size != fixed_size((node.result.size,), 0) or not all(map(_is_constant, others)):
            return None
        for other in others:
            offset = offset + np.broadcast_to(other.array, node.result.dims).ravel() * (-1) ** (node.op_type == "Sub")
    return indices.made_by("MaxPoolWithIndices") if indices.position == 1 and not offset.any() else None


def _is_constant(value: Value) -> bool:
    return value.is_constant
