"""TopK, NonMaxSuppression and NonZero, on a runtime that can only compare, select and gather.

The first two take the best entry that is left, once for each entry of their result, so they add nodes in proportion
to its length. Each step is one pass over the input.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from modelbuild.base.errors import require
from modelbuild.graph import Builder, Value
from modelbuild.graph.decompositions import cut, move_axis, split_evenly, stack
from modelbuild.graph.indexing import counted, flat
from modelbuild.graph.selection import LOWEST, above_lowest, count_true
from modelbuild.lowering.rewrites.standard import standard

MOST_RANKED = 4096
MOST_KEPT_BOXES = 1024  # a step of suppression takes five times the nodes

_SMALLEST_AREA = float(np.finfo(np.float32).tiny)


@standard("TopK")
def top_k_by_steps(g: Builder, x: Value, *, k: int, axis: int, largest: bool) -> tuple[Value, Value]:
    require(k <= MOST_RANKED, f"k is {k:,}, past the limit of {MOST_RANKED:,} on a runtime that has no exact TopK")
    rows = move_axis(g, g.Cast(x, to=np.float32), axis, -1)
    size = rows.dims[-1]
    keys = above_lowest(g, g.Reshape(rows if largest else g.Neg(rows), shape=(rows.size // size, size)))
    positions = g.constant(counted((1, size)))
    tops, picks = [], []
    for _ in range(k):
        tops.append(g.ReduceMax(keys, axes=[1]))
        picks.append(g.ArgMax(keys, axis=1))
        keys = g.Where(g.Equal(positions, picks[-1]), -math.inf, keys)
    values, indices = (g.Reshape(g.Concat(*parts, axis=1), shape=(*rows.dims[:-1], k)) for parts in (tops, picks))
    values = g.Min(values, g.Mul(values, 2.0))  # which undoes `above_lowest`
    values = g.Cast(values if largest else g.Neg(values), to=x.element)
    return move_axis(g, values, -1, axis), move_axis(g, indices, -1, axis)


@standard("NonMaxSuppression")
def suppression_by_steps(
    g: Builder, boxes: Value, scores: Value, *, max_boxes: int, iou_threshold: float, score_threshold: float
) -> Value:
    """Keeps the best box of every class at once, and strikes out the boxes that it overlaps."""
    found = f"it may keep {max_boxes:,} boxes of a class"
    require(max_boxes <= MOST_KEPT_BOXES, f"{found}, past the limit of {MOST_KEPT_BOXES:,} on this runtime")
    batch, classes, count = scores.dims
    table = _box_table(g, boxes)
    listed = g.Reshape(table, shape=(batch * count, 5))
    bounds, areas = _bounds_and_area(g, move_axis(g, table, 2, 1), batch, 1, 5, count)
    keys = g.Reshape(_candidates(g, scores, score_threshold), shape=(batch, classes, 1, count))
    positions, firsts = g.constant(counted((1, 1, 1, count))), g.constant(counted((batch, 1, 1, 1)) * count)
    tops, picks = [], []
    for _ in range(max_boxes):
        tops.append(g.ReduceMax(keys, axes=[3]))
        picks.append(g.ArgMax(keys, axis=3))
        box = g.Gather(listed, flat(g, g.Add(picks[-1], firsts) if batch > 1 else picks[-1]), axis=0)
        own_bounds, own_area = _bounds_and_area(g, box, batch, classes, 5, 1)
        sides = g.Max(g.Add(*split_evenly(g, g.Min(bounds, own_bounds), 2, 2)), 0.0)
        shared = g.Mul(*split_evenly(g, sides, 2, 2))
        overlap = g.Div(shared, g.Max(g.Sub(g.Add(areas, own_area), shared), _SMALLEST_AREA))
        keys = g.Where(g.Or(g.Greater(overlap, iou_threshold), g.Equal(positions, picks[-1])), -math.inf, keys)
    tops_by_class, picks_by_class = (
        g.Reshape(g.Concat(*parts, axis=3), shape=(batch, classes, max_boxes)) for parts in (tops, picks)
    )
    return _rows(g, picks_by_class, g.Greater(tops_by_class, 0.875 * LOWEST))


def suppression_by_class(g: Builder, boxes: Value, scores: Value, *, max_boxes: int, **_: Any) -> Value:
    """Builds a NonMaxSuppression for each image and class, for a runtime whose kernel takes one of each."""
    batch, classes, _count = scores.dims
    rows = [
        g.again(cut(g, boxes, 0, image, image + 1), of_class)
        for image in range(batch)
        for of_class in split_evenly(g, cut(g, scores, 0, image, image + 1), 1, classes)
    ]
    picks = g.Reshape(cut(g, g.Concat(*rows, axis=0), 1, 2, 3), shape=(batch, classes, max_boxes))
    return _rows(g, picks, g.GreaterOrEqual(picks, 0))


def suppression_above_lowest(g: Builder, boxes: Value, scores: Value, *, score_threshold: float, **_: Any) -> Value:
    """Applies the threshold first, for a kernel that also keeps a score which equals it. `LOWEST` takes its place."""
    return g.again(boxes, _candidates(g, scores, score_threshold), score_threshold=LOWEST)


@standard("NonZero")
def non_zero_by_bisection(g: Builder, mask: Value) -> Value:
    """Searches the running count of true elements for each rank at once."""
    size, steps = mask.size, (mask.size - 1).bit_length()
    totals = g.CumSum(g.Cast(mask, to=np.int32), axis=0)
    ranks = g.constant(np.arange(size), np.int32)
    positions = g.constant(np.zeros(1), np.int32)
    for step in (2**power for power in reversed(range(steps))):
        probed = g.Gather(totals, g.Min(g.Add(positions, step - 1), size - 1), axis=0)
        positions = g.Add(positions, g.Mul(g.Cast(g.LessOrEqual(probed, ranks), to=np.int32), step))
    is_real = g.Less(ranks, g.Cast(count_true(g, mask), to=np.int32))
    return g.Cast(g.Mul(positions, g.Cast(is_real, to=np.int32)), to=np.int64)


def _bounds_and_area(g: Builder, columns: Value, *dims: int) -> Sequence[Value]:
    return g.apply("Split", g.Reshape(columns, shape=dims), axis=2, sizes=(4, 1))


def _box_table(g: Builder, boxes: Value) -> Value:
    """Returns each box's lower bounds negated, its upper bounds and its area. One Min then intersects two boxes."""
    corners = split_evenly(g, boxes, 2, 2)
    low, high = g.Min(*corners), g.Max(*corners)
    return g.Concat(g.Neg(low), high, g.Mul(*split_evenly(g, g.Sub(high, low), 2, 2)), axis=2)


def _candidates(g: Builder, scores: Value, threshold: float) -> Value:
    """Returns keys in the order of the scores, with minus infinity for those that are not above the threshold."""
    return g.Where(g.Greater(scores, threshold), above_lowest(g, scores), -math.inf)


def _rows(g: Builder, picks: Value, is_kept: Value) -> Value:
    """Lists the boxes of `[batch, classes, rank]` that are kept, as NonMaxSuppression's result."""
    images, classes, _ = np.indices(picks.dims).reshape(3, -1)
    rows = stack(g, [g.constant(images), g.constant(classes), flat(g, picks)], 1)
    is_kept = flat(g, is_kept)
    if math.prod(picks.dims[:2]) > 1:
        rows = g.Gather(rows, g.NonZero(is_kept), axis=0)
        is_kept = g.Less(counted(is_kept.dims), count_true(g, is_kept))
    return g.Where(g.Reshape(is_kept, shape=(picks.size, 1)), rows, -1)
