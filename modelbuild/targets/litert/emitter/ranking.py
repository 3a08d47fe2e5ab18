"""Emitters of the operators that choose entries by their values."""

import math

import numpy as np
from numpy.typing import DTypeLike

from modelbuild.base.arrays import Shape
from modelbuild.graph import Value
from modelbuild.targets.litert.emitter.subgraph import Operand, SubgraphBuilder, TensorDef, emits

_FAR, _STEP = -(2.0**62), -(2.0**40)  # a place that no real box reaches, and a width that float32 can hold there


@emits("TopK")
def top_k(net: SubgraphBuilder, x: Value, *, k: int, axis: int, largest: bool) -> list[TensorDef]:
    values, indices = _largest(net, x, net.node.result.dims, x.element)
    return [values, net.add("CAST", indices, element=np.int64)]


def _largest(net: SubgraphBuilder, x: Operand, dims: Shape, element: DTypeLike) -> list[TensorDef]:
    results = [net.tensor(dims, element), net.tensor(dims, np.int32)]
    return net.append("TOPK_V2", [x, net.scalar(dims[-1], np.int32)], results)


@emits("NonMaxSuppression")
def non_max_suppression(
    net: SubgraphBuilder, boxes: Value, scores: Value, *, max_boxes: int, iou_threshold: float, score_threshold: float
) -> TensorDef:
    """Takes one class of one image. The kernel visits equal scores in no set order, so it is given their ranks."""
    count, floor = scores.size, net.constant(score_threshold, np.float32)

    def above_floor(tested: TensorDef, chosen: TensorDef) -> TensorDef:
        passes = net.add("GREATER", tested, floor, dims=(count,), element=bool)
        return net.add(
            "SELECT_V2", passes, chosen, net.constant(-math.inf, np.float32), dims=(count,), element=np.float32
        )

    listed = net.reshaped(scores, (count,))
    best, order = _largest(net, above_floor(listed, listed), (count,), np.float32)  # which leaves no NaN to sort
    numbers = net.constant(np.arange(count, 0, -1), np.float32)
    ranks = above_floor(best, numbers)
    corners = net.add("GATHER", net.reshaped(boxes, (count, 4)), order, dims=(count, 4), element=np.float32)
    # The kernel also suppresses at the threshold itself, and reads a subnormal number as 0.
    overlap = max(np.nextafter(np.float32(iou_threshold), np.float32(1)), np.finfo(np.float32).tiny)
    limits = [net.scalar(max_boxes, np.int32), net.scalar(overlap, np.float32), net.scalar(0, np.float32)]
    results = [net.tensor((max_boxes,), np.int32), TensorDef((), "INT32")]
    kept, valid = net.append("NON_MAX_SUPPRESSION_V4", [_with_areas(net, corners, numbers), ranks, *limits], results)

    column = (max_boxes, 1)
    picks = net.reshaped(net.add("GATHER", order, kept, dims=(max_boxes,), element=np.int32), column)
    rows = net.add("CAST", net.add("PAD", picks, [(0, 0), (2, 0)], element=np.int32))
    is_real = net.add("LESS", np.arange(max_boxes).reshape(column).tolist(), valid, dims=column, element=bool)
    return net.add("SELECT_V2", is_real, rows, net.constant(-1, np.int64))


def _with_areas(net: SubgraphBuilder, boxes: TensorDef, numbers: TensorDef) -> TensorDef:
    """Replaces each box that has no area with one that overlaps no other. `numbers` are distinct and whole.

    The kernel drops a box that it has kept only because that overlaps itself, so it would keep an empty one for ever.
    """
    count = boxes.dims[0]

    def floats(name: str, *operands: Operand, width: int) -> TensorDef:
        return net.add(name, *operands, dims=(count, width), element=np.float32)

    def halves(x: TensorDef, width: int) -> list[TensorDef]:
        return [floats("SLICE", x, [0, start], [count, width], width=width) for start in (0, width)]

    area = floats("MUL", *halves(floats("SUB", *halves(boxes, 2), width=2), 1), width=1)
    is_empty = net.add("EQUAL", area, net.constant(0, np.float32), dims=(count, 1), element=bool)
    shifts = floats("MUL", net.reshaped(numbers, (count, 1)), net.constant([_STEP, 0, _STEP, 0], np.float32), width=4)
    apart = floats("ADD", shifts, net.constant([_FAR, 0, _FAR + _STEP, 1], np.float32), width=4)
    return floats("SELECT_V2", is_empty, apart, boxes, width=4)
