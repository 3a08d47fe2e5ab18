"""Operators that choose entries by their values. The data decides how long most of their results are."""

import math

import numpy as np

from modelbuild.base.errors import require
from modelbuild.frontends.tensorflow.readers.table import integer, reads, real
from modelbuild.graph import Builder, Value, core_type
from modelbuild.graph.decompositions import cut, move_axis, squeeze, stack, unsqueeze, unstack
from modelbuild.graph.indexing import flat
from modelbuild.graph.padding import selection
from modelbuild.graph.padding.lengths import as_scalar
from modelbuild.graph.padding.tensors import entries_of, filled, resized, sizes_of
from modelbuild.graph.shapes import fixed_size, shown


@reads("TopKV2")
def top_k(g: Builder, x: Value, k: Value, *, sorted: bool = True, index_type: str = "int32") -> tuple[Value, Value]:
    """Finds the largest entries. With sorted=False they may come in any order, so they are sorted all the same."""
    (count,) = entries_of(k)
    values, indices = selection.top_k(g, x, count, axis=-1, largest=True)
    return values, g.Cast(indices, to=core_type(index_type))


@reads("Where")
def true_indices(g: Builder, mask: Value) -> Value:
    return g.Transpose(selection.non_zero(g, mask), perm=(1, 0))


@reads("Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2")
def unique(g: Builder, x: Value, axis: Value | None = None, *, out_idx: str = "int32") -> list[Value]:
    along = integer(axis) if axis is not None and axis.size else 0
    distinct, _, *numbers = selection.unique(g, x, axis=along, sort=False)
    return [distinct, *(g.Cast(tensor, to=core_type(out_idx)) for tensor in numbers)]


@reads("NonMaxSuppression", *(f"NonMaxSuppressionV{version}" for version in (2, 3, 4, 5)))
def non_max_suppression(
    g: Builder,
    boxes: Value,
    scores: Value,
    most: Value,
    overlap: Value | None = None,
    floor: Value | None = None,
    sigma: Value | None = None,
    *,
    iou_threshold: float = 0.5,
    pad_to_max_output_size: bool = False,
) -> list[Value]:
    """Returns the indices of the boxes that are kept, in the fifth version their scores, and their number."""
    require(sigma is None or not real(sigma), "soft suppression is not supported, expected soft_nms_sigma=0")
    limit = integer(most)
    each = unsqueeze(g, boxes, [0]), unsqueeze(g, scores, [0, 1])
    rows = _kept(g, *each, limit, iou_threshold if overlap is None else real(overlap), floor)
    indices = _column(g, rows, 2)
    results = [g.Cast(indices, to="int32"), *([] if sigma is None else [g.Gather(scores, indices, axis=0)])]
    if pad_to_max_output_size:
        results = [resized(g, filled(g, result, 0), 0, limit) for result in results]
    return [*results, _count(g, rows)]


@reads("CombinedNonMaxSuppression")
def combined_non_max_suppression(
    g: Builder,
    boxes: Value,
    scores: Value,
    most_of_a_class: Value,
    most: Value,
    overlap: Value,
    floor: Value,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> list[Value]:
    """Returns each image's best boxes of all classes, their scores and classes, padded with zeros, and their number."""
    require(scores.rank == 3, f"scores have shape {shown(scores.dims)}, expected [images, boxes, classes]")
    images, count, classes = (fixed_size(scores.dims, axis) for axis in range(3))
    fits = boxes.dims in ((images, count, 1, 4), (images, count, classes, 4))
    require(fits, f"boxes have shape {shown(boxes.dims)}, expected [{images}, {count}, 1 or {classes}, 4]")
    groups, limit = boxes.dims[2], integer(most_of_a_class)
    total = min(integer(most), limit * classes) if pad_per_class else integer(most)

    def detections(corners: Value, by_class: Value) -> list[Value]:
        grouped = g.Reshape(by_class, shape=(groups, classes // groups, count))
        rows = _kept(g, corners, grouped, limit, real(overlap), floor)
        group, member, box = (_column(g, rows, index) for index in range(3))
        label = g.Add(group, member)  # one of the two is 0
        kept = g.Gather(flat(g, by_class), g.Add(g.Mul(label, count), box), axis=0)
        picked = g.Gather(g.Reshape(corners, shape=(groups * count, 4)), g.Add(g.Mul(group, count), box), axis=0)
        picked = g.Clip(picked, low=0.0, high=1.0) if clip_boxes else picked
        _, order = selection.top_k(g, kept, min(total, rows.dims[0]), axis=0, largest=True)
        fields = (filled(g, field, 0) for field in (picked, kept, g.Cast(label, to="float32")))
        best = [resized(g, g.Gather(field, order, axis=0), 0, total) for field in fields]
        return [*best, g.Min(_count(g, rows), total)]

    each = map(detections, *(unstack(g, move_axis(g, tensor, 2, 1), 0) for tensor in (boxes, scores)))
    return [stack(g, field, 0) for field in zip(*each, strict=True)]


def _kept(g: Builder, boxes: Value, scores: Value, most: int, overlap: float, floor: Value | None) -> Value:
    """Returns a row of (batch, class, box) for each box that is kept."""
    if floor is not None and not floor.is_constant:
        scores = g.Where(g.Greater(scores, floor), scores, -math.inf)
    least = real(floor) if floor is not None and floor.is_constant else -math.inf
    return selection.non_max_suppression(g, boxes, scores, max_boxes=most, iou_threshold=overlap, score_threshold=least)


def _column(g: Builder, rows: Value, index: int) -> Value:
    return squeeze(g, cut(g, rows, 1, index, index + 1), [1])


def _count(g: Builder, rows: Value) -> Value:
    return g.Cast(as_scalar(g, sizes_of(rows)[0]), to=np.int32)
