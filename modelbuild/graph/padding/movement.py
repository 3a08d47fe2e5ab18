"""Reshaping, slicing, padding and indexing, where a tensor or a size may depend on the data.

These take the sizes as the source gives them, which says more than a core operator's attributes can.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from modelbuild.base.errors import ModelError, require
from modelbuild.graph import Builder, Value, check_folded_size, decompositions, indexing
from modelbuild.graph.padding.lengths import Length, Size, are_equal, as_scalar, bounds, combined, product, ratio
from modelbuild.graph.padding.tensors import (
    TWO_AXES,
    Padded,
    agreed,
    filled,
    is_real,
    padded,
    plain,
    resized,
    sizes_of,
)
from modelbuild.graph.shapes import normal_axis, with_size


def reshaped(g: Builder, x: Value, sizes: Sequence[Size]) -> Value:
    """Reshapes a tensor. One size may be -1. The sizes before the length must hold as many entries as they did."""
    sizes = [_inferred(g, x, sizes) if size == -1 else size for size in sizes]
    if not isinstance(x, Padded):  # then the lengths must come to its size
        require(sum(isinstance(size, Length) for size in sizes) <= 1, TWO_AXES)
        others = math.prod(size for size in sizes if isinstance(size, int))
        return g.Reshape(x, shape=[size if isinstance(size, int) else x.size // others for size in sizes])
    axis, dims = _at_largest(sizes)
    before = math.prod(x.dims[: x.axis])
    is_prefix = axis is None or math.prod(dims[:axis]) == before
    require(is_prefix, "it would mix the padding of an axis whose length the data decides with real entries")
    rows = resized(g, g.Reshape(x.whole, shape=(before, x.size // before)), 1, math.prod(dims) // before)
    whole = g.Reshape(rows, shape=dims)
    return whole if axis is None else padded(g, whole, axis, sizes[axis])


def _inferred(g: Builder, x: Value, sizes: Sequence[Size]) -> Size:
    require(list(sizes).count(-1) == 1, "more than one size is left to infer")
    total, rest = product(g, sizes_of(x)), product(g, [size for size in sizes if size != -1])
    if isinstance(rest, int):
        return combined(g, "Div", total, rest)
    if isinstance(total, int) or (times := ratio(total, rest)) is None:
        raise ModelError("a size is left to infer beside a length that is not known to be the input's own")
    return times


def _at_largest(sizes: Sequence[Size]) -> tuple[int | None, tuple[int, ...]]:
    """Returns the one axis whose size is a length, and the shape when that is largest."""
    axes = [axis for axis, size in enumerate(sizes) if isinstance(size, Length)]
    require(len(axes) <= 1, TWO_AXES)
    dims = tuple(size if isinstance(size, int) else max(bounds(size)[1], 2) for size in sizes)
    require(min(dims, default=0) >= 0, f"a size is negative in {list(dims)}")
    return axes[0] if axes else None, dims


def expanded(g: Builder, x: Value, sizes: Sequence[Size]) -> Value:
    """Computes ONNX's Expand."""
    sizes = [1] * (x.rank - len(sizes)) + list(sizes)
    own = [1] * (len(sizes) - x.rank) + sizes_of(x)
    for have, want in zip(own, sizes, strict=True):
        is_settled = 1 in (have, want) or are_equal(have, want) or (isinstance(have, int) and isinstance(want, int))
        require(is_settled, "it broadcasts a length that the data decides to one that is not known to be equal")
    sizes = [have if want == 1 else want for have, want in zip(own, sizes, strict=True)]
    axis, dims = _at_largest(sizes)
    if axis is None:
        return decompositions.broadcast_to(g, x, dims)
    return padded(g, decompositions.broadcast_to(g, plain(g, x), dims), axis, sizes[axis])


def counting(g: Builder, first: int, end: Size, step: int, element: np.dtype[Any]) -> Value:
    """Computes Range."""
    require(step > 0, f"the step is {step}, expected one above 0 up to a limit that the data decides")
    count = combined(g, "Div", combined(g, "Max", combined(g, "Add", end, step - 1 - first), 0), step)
    check_folded_size(bounds(count)[1:], element)
    return padded(g, g.constant(first + np.arange(bounds(count)[1]) * step, element), 0, count)


def sliced(
    g: Builder, x: Value, axes: Sequence[int], starts: Sequence[int], ends: Sequence[Size], steps: Sequence[int] | None
) -> Value:
    """Slices as Python does. A slice that involves a length goes forwards, from a place that counts from the start."""
    for axis, start, end, step in zip(axes, starts, ends, steps or [1] * len(axes), strict=True):
        axis = normal_axis(axis, x.rank)
        size = sizes_of(x)[axis]
        if isinstance(size, int) and isinstance(end, int):
            whole = decompositions.cut(g, x.whole if isinstance(x, Padded) else x, axis, start, end, step)
            x = padded(g, whole, x.axis, x.length) if isinstance(x, Padded) else whole
            continue
        require(not isinstance(x, Padded) or x.axis == axis, TWO_AXES)
        low, high = bounds(end)
        is_forwards = start >= 0 and step > 0 and (low >= 0 or low == high)
        require(is_forwards, "it slices backwards or from the end, along an axis whose length the data decides")
        stop = combined(g, "Add" if high < 0 else "Min", size, end)
        span = combined(g, "Max", combined(g, "Sub", stop, min(start, x.dims[axis])), 0)
        length = combined(g, "Div", combined(g, "Add", span, step - 1), step)
        whole = decompositions.cut(g, plain(g, x), axis, start, start + bounds(length)[1] * step, step)
        x = padded(g, whole, axis, length)
    return x


def extended(g: Builder, x: Value, axis: int, amount: Size, value: float) -> Value:
    """Adds entries of a constant to the end of an axis, or drops some. Filling up to a fixed size ends the padding."""
    require(not isinstance(x, Padded) or x.axis == axis, TWO_AXES)
    length = combined(g, "Add", sizes_of(x)[axis], amount)
    room = max(bounds(length)[1] - x.dims[axis], 0)
    whole = g.Pad(filled(g, x, value), pads=with_size((0,) * 2 * x.rank, x.rank + axis, room), value=value)
    return padded(g, whole, axis, length)


def chosen(g: Builder, condition: Value, a: Value, b: Value) -> Value:
    """Returns the result of one of two branches. They may differ along an axis whose length the data decides."""
    axis = next((branch.axis for branch in (a, b) if isinstance(branch, Padded)), None)
    shapes = {(branch.rank, branch.dims if axis is None else with_size(branch.dims, axis, 0)) for branch in (a, b)}
    alike = len(shapes) == 1 and (a.size or b.size)
    require(alike, f"the condition depends on the inputs, and the branches give different shapes: {a} and {b}")
    if axis is None:
        return g.Where(condition, a, b)
    require(all(branch.axis == axis for branch in (a, b) if isinstance(branch, Padded)), TWO_AXES)
    lengths = [sizes_of(branch)[axis] for branch in (a, b)]
    most = max(bounds(length)[1] for length in lengths)
    count = g.Where(condition, *(as_scalar(g, length) for length in lengths))
    wholes = [resized(g, plain(g, branch), axis, most) for branch in (a, b) if branch.size]
    whole = g.Where(condition, *wholes) if len(wholes) == 2 else wholes[0]
    return padded(g, whole, axis, lengths[0] if are_equal(*lengths) else Length(count, most))


def safe_indices(g: Builder, indices: Value, size: Size) -> Value:
    """Returns plain indices into an axis: zeros in their own padding, and counted from the axis' real end."""
    indices = filled(g, indices, 0)
    if isinstance(size, int) or (indices.is_constant and indices.array.min(initial=0) >= 0):
        return indices
    wrapped = g.Add(indices, g.Cast(as_scalar(g, size), to=indices.element))
    return g.Where(g.Less(indices, 0), wrapped, indices)


def gather_elements(g: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = normal_axis(axis, x.rank)
    whole = plain(g, x)
    if isinstance(indices, Padded) and indices.axis != axis:
        whole = resized(g, whole, indices.axis, indices.dims[indices.axis])
    picked = indexing.gather_elements(g, whole, safe_indices(g, indices, sizes_of(x)[axis]), axis=axis)
    return padded(g, picked, indices.axis, indices.length) if isinstance(indices, Padded) else picked


def gather_nd(g: Builder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    depth = batch_dims + indices.dims[-1]
    is_batched = any(isinstance(value, Padded) and value.axis < batch_dims for value in (x, indices))
    require(not is_batched, "the data decides the length of one of its batch axes")
    picked = indexing.gather_nd(
        g, plain(g, x), _safe_tuples(g, indices, sizes_of(x)[batch_dims:]), batch_dims=batch_dims
    )
    if isinstance(x, Padded) and x.axis >= depth:
        require(not isinstance(indices, Padded), TWO_AXES)
        return padded(g, picked, x.axis - x.rank + picked.rank, x.length)
    return padded(g, picked, indices.axis, indices.length) if isinstance(indices, Padded) else picked


def _safe_tuples(g: Builder, indices: Value, sizes: Sequence[Size]) -> Value:
    require(
        not isinstance(indices, Padded) or indices.axis < indices.rank - 1, "the data decides how many axes it indexes"
    )
    named = sizes[: indices.dims[-1]]
    if all(isinstance(size, int) for size in named):
        return filled(g, indices, 0)
    columns = decompositions.split_evenly(g, indices, -1, indices.dims[-1])
    return g.Concat(*map(partial(safe_indices, g), columns, named), axis=-1)


def scatter_elements(
    g: Builder, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    """Scatters, with the padding of the updates written to a spare entry that is then dropped."""
    axis = normal_axis(axis, x.rank)
    (indices, updates), _ = agreed(g, [indices, updates], [axis, axis])
    require(not isinstance(x, Padded) or x.axis == axis, TWO_AXES)
    targets = _or_spare(g, indices, x, axis)
    spacious = resized(g, plain(g, x), axis, x.dims[axis] + 1)
    written = indexing.scatter_elements(g, spacious, targets, plain(g, updates), axis=axis, reduction=reduction)
    return padded(g, written, axis, sizes_of(x)[axis])


def scatter_nd(g: Builder, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    """Scatters as `scatter_elements` does. The spare entry is on the first axis."""
    along = indices.axis if isinstance(indices, Padded) else 0
    (indices, updates), _ = agreed(g, [indices, updates], [along, along])
    require(not isinstance(x, Padded) or x.axis == 0, TWO_AXES)
    first, others = g.apply("Split", indices, axis=-1, sizes=(1, indices.dims[-1] - 1))
    targets = g.Concat(_or_spare(g, first, x, 0), filled(g, others, 0), axis=-1)
    spacious = resized(g, plain(g, x), 0, x.dims[0] + 1)
    written = indexing.scatter_nd(g, spacious, targets, plain(g, updates), reduction=reduction)
    return padded(g, written, 0, sizes_of(x)[0])


def _or_spare(g: Builder, indices: Value, x: Value, axis: int) -> Value:
    """Returns indices that count from the start, with one past the end of the axis in their padding."""
    given = g.Cast(plain(g, indices), to=np.int64)
    counted = g.Where(g.Less(given, 0), g.Add(given, as_scalar(g, sizes_of(x)[axis])), given)
    return g.Where(is_real(g, indices), counted, x.dims[axis]) if isinstance(indices, Padded) else counted
