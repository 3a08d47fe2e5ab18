"""Following per-channel statistics through operators that only move elements."""

import math
from collections.abc import Sequence

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.graph import Builder, Node, Value
from modelbuild.graph.builder import as_values
from modelbuild.graph.folding import FOLDABLE
from modelbuild.graph.shapes import at_batch
from modelbuild.lowering.legalization import standard_rewrite
from modelbuild.lowering.quantization_config import REARRANGING

PADDING = 0  # the label of an element that comes from no operand
_BATCH = 2  # stands for a dynamic batch: the least at which it can mix with other axes


def is_traceable(node: Node) -> bool:
    if node.op_type == "Gather":
        return node.operands[1].is_constant
    return node.op_type == "Concat" or node.op_type in REARRANGING


def moved_operands(node: Node) -> Sequence[Value]:
    return node.operands if node.op_type == "Concat" else node.operands[:1]


def trace(node: Node, shapes: Sequence[Shape]) -> list[Array]:
    """Returns where each result's elements come from, as labels in the smallest array that broadcasts to that result.

    Each moved operand has statistics in one of `shapes`. Labels count all their entries, in order, from 1.
    """
    g = Builder(after=node)  # everything folds, so no node is made
    labelled, first = [], PADDING + 1
    for operand, dims in zip(moved_operands(node), shapes, strict=True):
        labels = np.arange(first, first + math.prod(dims), dtype=np.int32).reshape(dims)
        labelled.append(g.constant(np.broadcast_to(labels, at_batch(operand.dims, _BATCH))))
        first += labels.size
    operands = [*labelled, *node.operands[len(labelled) :]]
    attrs = {**node.attrs, **({"value": PADDING} if node.op_type == "Pad" else {})}
    if node.op_type == "Reshape":
        attrs["shape"] = at_batch(attrs["shape"], _BATCH)
    rewrite = None if node.op_type in FOLDABLE else standard_rewrite(node.op_type)
    results = as_values(rewrite(g, *operands, **attrs)) if rewrite else g.apply(node.op_type, *operands, **attrs)
    return [_collapsed(result.array) for result in results]


def outside_batch(dims: Shape, value: Value) -> Shape:
    """Returns the shape of an array over a value's elements, with a single entry along a dynamic batch."""
    return tuple(1 if whole < 0 else size for size, whole in zip(dims, value.dims, strict=True))


def looked_up(labels: Array, arrays: Sequence[Array], padding: float) -> Array:
    """Returns the number that each label stands for."""
    return np.asarray(np.concatenate([[padding], *(array.ravel() for array in arrays)])[labels])


def compacted(array: Array, rank: int) -> Array:
    """Returns a constant in the smallest shape of this rank that broadcasts to it."""
    array = array.reshape((1,) * (rank - array.ndim) + array.shape)
    for axis in range(rank):
        if (array == (first := array.take([0], axis))).all():
            array = first
    return array


def _collapsed(labels: Array) -> Array:
    """Drops the axes along which labels are equal, padding aside."""
    for axis in reversed(range(labels.ndim)):
        largest = labels.max(axis, keepdims=True)
        if ((labels == largest) | (labels == PADDING)).all():
            labels = largest
    return labels
