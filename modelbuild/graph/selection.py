"""Choosing entries by their values, for any frontend. A result whose length depends on the data comes with a count."""

import numpy as np

from modelbuild.graph.builder import Builder
from modelbuild.graph.decompositions import cut, reduce, split_evenly
from modelbuild.graph.structure import Value

LOWEST = float(np.finfo(np.float32).min)


def top_k(g: Builder, x: Value, k: int, *, axis: int = -1, largest: bool = True) -> tuple[Value, Value]:
    """Returns the best values, sorted, and their int64 indices. Of equal values, the lower index comes first."""
    if k == 1:
        extreme, search = (g.ReduceMax, g.ArgMax) if largest else (g.ReduceMin, g.ArgMin)
        return extreme(x, axes=[axis]), search(x, axis=axis)
    values, indices = g.apply("TopK", x, k=k, axis=axis, largest=largest)
    if not x.is_constant:
        return values, indices
    keys = x.array if not largest else -x.array if x.is_float else ~x.array
    order = keys.argsort(axis, kind="stable").take(range(k), axis)
    return g.constant(np.take_along_axis(x.array, order, axis)), g.constant(order, np.int64)


def non_max_suppression(
    g: Builder,
    boxes: Value,
    scores: Value,
    *,
    max_boxes: int,
    iou_threshold: float,
    score_threshold: float | None = None,
) -> tuple[Value, Value]:
    """Returns the core operator's rows of (batch, class, box), but padded with zeros, and how many are real.

    The count is an int64 scalar. With no `score_threshold`, even a box that scores minus infinity may be kept.
    """
    if score_threshold is None:
        scores, score_threshold = above_lowest(g, scores), LOWEST
    thresholds = {"iou_threshold": iou_threshold, "score_threshold": score_threshold}
    rows = g.NonMaxSuppression(boxes, scores, max_boxes=max_boxes, **thresholds)
    return g.Max(rows, 0), count_true(g, g.GreaterOrEqual(cut(g, rows, 1, 0, 1), 0))


def corners_from_centres(g: Builder, boxes: Value) -> Value:
    """Turns each box's centre and sizes, along the last axis, into two opposite corners. A negative size is 0."""
    centres, sizes = split_evenly(g, boxes, -1, 2)
    halves = g.Mul(g.Relu(sizes), 0.5)
    return g.Concat(g.Sub(centres, halves), g.Add(centres, halves), axis=-1)


def count_true(g: Builder, mask: Value) -> Value:
    """Returns the number of true elements, as an int64 scalar."""
    return reduce(g, "ReduceSum", g.Cast(mask, to=np.int64), range(mask.rank), keepdims=False)


def above_lowest(g: Builder, x: Value) -> Value:
    """Returns floats in the same order that are all above `LOWEST`, which leaves room to mark others as absent.

    Negative numbers are halved, and minus infinity becomes a number below all those halves.
    """
    return g.Max(g.Max(x, g.Mul(x, 0.5)), 0.75 * LOWEST)
