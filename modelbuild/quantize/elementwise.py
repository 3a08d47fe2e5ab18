"""Elementwise operators, evaluated at points across their operands' ranges."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.graph import Builder, Node, Value
from modelbuild.graph.table import OPERATORS, RANDOM, OperatorKind
from modelbuild.quantize.exact import along
from modelbuild.quantize.tensor_statistics import TensorStatistics
from modelbuild.quantize.tracing import compacted

POINTS = 65
_MOST_ENTRIES = 2**16  # for each point
_FAR = 2.0**60  # stands for infinity, so that a product with 0 is 0


class Curve(NamedTuple):
    """A tensor that is an elementwise function of `root`: its values at points along a new first axis."""

    root: Value
    points: Array


def is_elementwise(node: Node) -> bool:
    is_pointwise = OPERATORS[node.op_type].kind is OperatorKind.ELEMENTWISE and node.op_type not in RANDOM
    return is_pointwise or (node.op_type == "BatchNormalization" and len(variables(node)) == 1)


def variables(node: Node) -> list[Value]:
    return list(dict.fromkeys(operand for operand in node.operands if not operand.is_constant))


def is_small(node: Node, points: Sequence[Array]) -> bool:
    """Tells whether evaluating the node at these points takes little memory."""
    shapes = [array.shape[1:] for array in points] + [array.shape for array in _constants(node).values()]
    return math.prod(np.broadcast_shapes(*shapes)) <= _MOST_ENTRIES


def across(entry: TensorStatistics, count: int = POINTS) -> Array:
    """Returns evenly spaced points from each entry's low to its high."""
    low, high = np.clip(entry.low, -_FAR, _FAR), np.clip(entry.high, -_FAR, _FAR)
    share = (np.arange(count) / (count - 1)).reshape(-1, *[1] * low.ndim)
    return np.asarray(low * (1 - share) + high * share)


def evaluated(node: Node, points: Mapping[Value, Array]) -> Array | None:
    """Returns the node's result at the points given for its variables, if it can be computed here."""
    g, rank = Builder(), node.result.rank
    arrays = _constants(node)
    for value, array in points.items():
        arrays[value] = array.reshape(len(array), *[1] * (rank - value.rank), *array.shape[1:])
    with np.errstate(all="ignore"):
        broadcast = np.broadcast_arrays(*(arrays[value].astype(value.element) for value in node.operands))
    operands = [g.constant(array) for array in broadcast]
    if node.op_type == "BatchNormalization":
        result = g.Add(g.Mul(*operands[:2]), operands[2])
    else:
        (result,) = g.repeat(node, *operands)
    return result.array.astype(np.float64) if result.is_constant else None


def bounds(points: Array) -> tuple[Array, Array]:
    """Returns the lowest and highest of the points. Those outside a function's domain do not count."""
    low, high = np.fmin.reduce(points), np.fmax.reduce(points)
    far = _FAR / 2**30  # what is left of infinity after a small factor or a square root
    return np.where(low > -far, np.minimum(low, far), -np.inf), np.where(high < far, np.maximum(high, -far), np.inf)


def _constants(node: Node) -> dict[Value, Array]:
    constants = [operand for operand in node.operands if operand.is_constant]
    if node.op_type == "BatchNormalization":
        return {value: value.array.reshape(along(1, node.result.dims)) for value in constants}
    return {value: compacted(value.array, node.result.rank) for value in constants}
