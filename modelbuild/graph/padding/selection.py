"""The operators whose results have a length that the data decides. Their inputs may have one too."""

import math

import numpy as np

from modelbuild.base.errors import require
from modelbuild.graph import Builder, Value, selection
from modelbuild.graph.decompositions import check_iterations, cut, flatten, move_axis, stack, unstack
from modelbuild.graph.indexing import counted, flat
from modelbuild.graph.padding.lengths import Size, bounds, counted_by
from modelbuild.graph.padding.tensors import TWO_AXES, Padded, agreed, filled, padded, plain
from modelbuild.graph.shapes import fixed_size, normal_axis
from modelbuild.graph.table import BOOL


def non_max_suppression(
    g: Builder, boxes: Value, scores: Value, *, max_boxes: int, iou_threshold: float, score_threshold: float | None
) -> Value:
    """Returns a row of (batch, class, box) for each box that is kept."""
    if isinstance(boxes, Padded) or isinstance(scores, Padded):
        (boxes, scores), _ = agreed(g, [boxes, scores], [1, 2])
        if score_threshold is None:
            scores, score_threshold = selection.above_lowest(g, scores), selection.LOWEST
        boxes, scores = plain(g, boxes), filled(g, scores, -math.inf)
    rows, count = selection.non_max_suppression(
        g, boxes, scores, max_boxes=max_boxes, iou_threshold=iou_threshold, score_threshold=score_threshold
    )
    return padded(g, rows, 0, counted_by(count, rows.dims[0]))


def top_k(g: Builder, x: Value, k: Size, *, axis: int, largest: bool) -> list[Value]:
    """Returns the best values and their indices."""
    axis = normal_axis(axis, x.rank)
    if isinstance(k, int):
        return list(selection.top_k(g, x, k, axis=axis, largest=largest))
    require(not isinstance(x, Padded) or x.axis == axis, TWO_AXES)
    results = selection.top_k(g, x, min(bounds(k)[1], x.dims[axis]), axis=axis, largest=largest)
    return [padded(g, result, axis, k) for result in results]


def positions(g: Builder, x: Value) -> Value:
    """Returns the row-major positions of the elements that are not zero. In a padded tensor they count its padding."""
    if x.is_constant:
        return g.constant(np.flatnonzero(x.array), np.int64)
    mask = flat(g, filled(g, g.Cast(x, to=np.bool_), False))
    return padded(g, g.NonZero(mask), 0, counted_by(selection.count_true(g, mask), mask.size))


def non_zero(g: Builder, x: Value) -> Value:
    """Returns the indices of the elements that are not zero, with a row for each axis."""
    if x.is_constant:
        return g.constant(np.argwhere(x.array).T, np.int64)
    rest, rows = positions(g, x), []
    for axis in range(1, x.rank):
        stride = math.prod(x.dims[axis:])
        rows.append(g.Div(rest, stride))
        rest = g.Sub(rest, g.Mul(rows[-1], stride))
    return stack(g, [*rows, rest], 0)


def unique(g: Builder, x: Value, *, axis: int | None = None, sort: bool = True) -> list[Value]:
    """Returns the distinct slices along an axis, where each first occurs, which one each slice is, and their counts."""
    x, axis = (flat(g, x), 0) if axis is None else (x, normal_axis(axis, x.rank))
    rows = flatten(g, move_axis(g, x, axis, 0))
    size, width = fixed_size(rows.dims, 0), fixed_size(rows.dims, 1)
    check_iterations(width)

    def ascending(keys: Value) -> Value:
        return selection.top_k(g, keys, size, largest=False)[1]

    def taken(values: Value, indices: Value) -> Value:
        return g.Gather(values, indices, axis=0)

    order = g.constant(counted((size,)))
    for column in reversed(unstack(g, g.Cast(rows, to=np.int32) if rows.element == BOOL else rows, 1)):
        order = taken(order, ascending(taken(column, order)))  # stable, so the first column counts most
    ranked = taken(rows, order)
    differs = g.Cast(g.Not(g.Equal(cut(g, ranked, 0, 1, size), cut(g, ranked, 0, 0, size - 1))), to=np.int64)
    steps = flat(g, g.ReduceMax(differs, axes=[1]))
    groups = g.CumSum(g.Concat([0], steps, axis=0), axis=0)  # which distinct slice each ranked one is
    is_first = g.Cast(g.Concat([1], steps, axis=0), to=BOOL)
    count, starts = selection.count_true(g, is_first), g.NonZero(is_first)
    is_real = g.Less(counted((size,)), count)
    indices, starts = taken(order, starts), g.Where(is_real, starts, size)
    counts = g.Sub(g.Concat(cut(g, starts, 0, 1, size), [size], axis=0), starts)
    if not sort:
        by_arrival = ascending(g.Where(is_real, indices, size))
        indices, counts = taken(indices, by_arrival), taken(counts, by_arrival)
        groups = taken(ascending(by_arrival), groups)
    length = counted_by(count, size)
    distinct = padded(g, g.Gather(x, indices, axis=axis), axis, length)
    return [distinct, padded(g, indices, 0, length), taken(groups, ascending(order)), padded(g, counts, 0, length)]
