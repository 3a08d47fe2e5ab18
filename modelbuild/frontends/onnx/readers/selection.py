"""Operators that choose entries by their values. The data decides how long most of their results are."""

import math

from modelbuild.base.errors import require_choice
from modelbuild.frontends.onnx.readers.table import number, reads
from modelbuild.graph import Builder, Value
from modelbuild.graph.indexing import flat
from modelbuild.graph.padding import movement, selection
from modelbuild.graph.padding.tensors import entries_of, sizes_of
from modelbuild.graph.selection import corners_from_centres


@reads("TopK")
def top_k(
    g: Builder, x: Value, count: Value | None = None, *, k: int = 1, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Value]:
    """Finds the best entries. With sorted=0 they may come in any order, so they are sorted all the same."""
    (size,) = [k] if count is None else entries_of(count)
    return selection.top_k(g, x, size, axis=axis, largest=bool(largest))


@reads("NonMaxSuppression")
def non_max_suppression(
    g: Builder,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    floor: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    require_choice("center_point_box", center_point_box, (0, 1))
    if floor is not None and not floor.is_constant:
        scores = g.Where(g.Greater(scores, g.Reshape(floor, shape=())), scores, -math.inf)
        floor = g.constant(-math.inf)
    return selection.non_max_suppression(
        g,
        corners_from_centres(g, boxes) if center_point_box else boxes,
        scores,
        max_boxes=0 if most is None else number(most),
        iou_threshold=0 if overlap is None else number(overlap),
        score_threshold=None if floor is None else number(floor),
    )


reads("NonZero")(selection.non_zero)


@reads("Compress")
def compress(g: Builder, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    """Keeps the entries for which the condition is true. What it holds beyond the axis' end is ignored."""
    x, axis = (flat(g, x), 0) if axis is None else (x, axis)
    mask = movement.sliced(g, flat(g, condition), [0], [0], [sizes_of(x)[axis]], None)
    return g.Gather(x, selection.positions(g, mask), axis=axis)


@reads("Unique")
def unique(g: Builder, x: Value, *, axis: int | None = None, sorted: int = 1) -> list[Value]:
    return selection.unique(g, x, axis=axis, sort=bool(sorted))
