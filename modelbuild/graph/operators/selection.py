"""Operators that choose entries by their values. Where the data decides how many, the result is padded."""

from modelbuild.base.errors import require
from modelbuild.graph.shapes import fixed_size, normal_axis, shown, with_size
from modelbuild.graph.structure import Value
from modelbuild.graph.table import BOOL, INT64, Signature, defines, gives


@defines("TopK")
def top_k(x: Value, *, k: int, axis: int, largest: bool = True) -> Signature:
    """Gives the values and their indices, always sorted. Of equal values, the one with the lower index comes first."""
    axis = normal_axis(axis, x.rank)
    size = fixed_size(x.dims, axis)
    require(x.element != BOOL, "the input has type bool, expected numbers")
    require(0 <= k <= size, f"k is {k}, expected at most the axis' size of {size}")
    dims = with_size(x.dims, axis, int(k))
    return Signature([(dims, x.element), (dims, INT64)], {"k": int(k), "axis": axis, "largest": bool(largest)})


@defines("NonMaxSuppression")
def non_max_suppression(
    boxes: Value, scores: Value, *, max_boxes: int, iou_threshold: float, score_threshold: float
) -> Signature:
    """Takes two opposite corners of each box, `[batch, boxes, 4]`, and scores of `[batch, classes, boxes]`.

    Gives a row of (batch, class, box) for each box that is kept: by batch, then by class, then best first. Rows of -1
    pad them to `max_boxes` for each class. A kept box has a score above `score_threshold`, and its intersection over
    union with each better one that is kept is at most `iou_threshold`. Of equal scores, the lower index is the better.
    """
    require(boxes.is_float and scores.is_float, f"the inputs are {boxes} and {scores}, expected floats")
    require(scores.rank == 3, f"scores have shape {shown(scores.dims)}, expected [batch, classes, boxes]")
    batch, classes, count = (fixed_size(scores.dims, axis) for axis in range(3))
    require(boxes.dims == (batch, count, 4), f"boxes have shape {shown(boxes.dims)}, expected [{batch}, {count}, 4]")
    require(0 <= iou_threshold <= 1, f"iou_threshold is {iou_threshold}, expected 0 to 1")
    most = min(max(int(max_boxes), 0), count)
    thresholds = {"iou_threshold": float(iou_threshold), "score_threshold": float(score_threshold)}
    return gives((batch * classes * most, 3), INT64, max_boxes=most, **thresholds)


@defines("NonZero")
def non_zero(mask: Value) -> Signature:
    """Gives the positions at which a vector of booleans is true, padded with zeros to its length."""
    require(mask.rank == 1 and mask.element == BOOL, f"the input is {mask}, expected a vector of booleans")
    return gives((fixed_size(mask.dims, 0),), INT64)
