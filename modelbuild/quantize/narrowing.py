"""Cutting each tensor's range to the part that its consumers can tell apart.

A logit beyond 7 gives the same sigmoid as 7, a crop does not care for what it drops, and a Concat's parts cannot leave
its range. Levels are better spent elsewhere. This also bounds the tensors that lowering invents by what comes after.
"""

import math
from collections.abc import Iterable, Set

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.graph import Node, Value
from modelbuild.lowering.per_tensor import PerTensorParams
from modelbuild.lowering.quantization_config import REARRANGING, SELECTING
from modelbuild.quantize import elementwise
from modelbuild.quantize.exact import surplus_axes
from modelbuild.quantize.tensor_statistics import TensorStatistics

_UNNOTICED = 1 / 2048  # of a result's range: an eighth of a step
_FLAT_BELOW = ("HardSwish", "Swish", "Gelu")
_MOST_ZOOMS = 16
_LEAST_INPUT_SHARE = 2.0**-10  # a runtime saturates an input only up to some thousands of times its range
_SIGN_SHARE = 1 / 64  # of its operand's range that a Sign keeps. Only what is then under half a step becomes 0


def narrow(stats: dict[Value, TensorStatistics], exact: Set[Node] = frozenset()) -> dict[Value, TensorStatistics]:
    """Narrows the statistics of a whole graph, given in running order. The `exact` nodes tell all values apart."""
    narrowed = dict(stats)
    for value in reversed(stats):
        if value.is_float and value.consumers and exact.isdisjoint(value.consumers) and not value.is_graph_output():
            needs = [_needed(consumer, value, narrowed) for consumer in value.consumers]
            low, high = zip(*((need.low, need.high) for need in needs), strict=True)
            narrowed[value] = narrowed[value].within(np.minimum.reduce(low), np.maximum.reduce(high))
            least = stats[value].width * _LEAST_INPUT_SHARE
            if value.producer is None and narrowed[value].width < least < math.inf:
                narrowed[value] = stats[value].within(-least, least)
    return narrowed


def narrow_activations(stats: dict[Value, TensorStatistics], nodes: Iterable[Node]) -> dict[Value, TensorStatistics]:
    """Returns the operands of HardSwish and its like, without the negative values that all give 0.

    This precedes equalisation, which would else make room for those values, and lowering, which may split the
    activation into parts that each seem to need them.
    """
    activations = [node for node in nodes if node.op_type in _FLAT_BELOW and node.operands[0].sole_consumer]
    operands = {node.operands[0]: node for node in activations if node.operands[0].producer}
    return {x: _needed(node, x, stats) for x, node in operands.items() if not x.is_graph_output()}


def _needed(consumer: Node, value: Value, stats: dict[Value, TensorStatistics]) -> TensorStatistics:
    """Cuts the value's range to what one consumer needs."""
    x = stats[value]
    if consumer.op_type == "FakeQuantize":
        params = PerTensorParams(**consumer.attrs)
        return x.within(params.low, params.high)
    if consumer.op_type in REARRANGING | SELECTING | {"Concat"}:
        lows, highs = zip(*(stats[result].span for result in consumer.results), strict=True)
        return x.within(min(lows), max(highs))
    if consumer.op_type == "Sign":  # it is flat but for a jump, which no zooming resolves
        reach = float(x.extent.max()) * _SIGN_SHARE
        return x.within(-reach, reach)
    if consumer.op_type in ("Floor", "Ceil", "Round"):  # zooming would close in on a jump, and lose one side of it
        return x
    if elementwise.is_elementwise(consumer) and elementwise.variables(consumer) == [value] and consumer.result.is_float:
        for _ in range(_MOST_ZOOMS):
            wide, x = x, _without_flat_ends(consumer, x, stats[consumer.result])
            if wide.is_bounded and not (4 * (x.high - x.low) < wide.high - wide.low).any():
                break
    return x


def _without_flat_ends(node: Node, x: TensorStatistics, result: TensorStatistics) -> TensorStatistics:
    (value,) = elementwise.variables(node)
    points = elementwise.across(x)
    if value.rank != node.result.rank or not elementwise.is_small(node, [points, result.low[None]]):
        return x
    if (curve := elementwise.evaluated(node, {value: points})) is None:
        return x
    # All outside the result's range is alike, unless the points are too far apart to show the way through it.
    clipped = np.clip(curve, result.low, result.high)
    curve = np.where((clipped == clipped[0]).all(0), curve, clipped)
    tolerance = (result.high - result.low) * _UNNOTICED if result.is_bounded else 0
    axes = surplus_axes(curve.shape, points.shape)

    def flat_steps(curve: Array) -> Array:
        """Returns how many steps the curve stays at its first value."""
        flat = (np.abs(curve - curve[0]) <= tolerance).all(axes, keepdims=True)
        return np.asarray(np.maximum(np.count_nonzero(np.logical_and.accumulate(flat), 0, keepdims=True) - 1, 0))

    with np.errstate(invalid="ignore"):
        start, cut = flat_steps(curve), flat_steps(curve[::-1])
    end = len(points) - 1 - cut
    ends = (np.take_along_axis(points, index, 0)[0] for index in (start, end))
    low, high = (np.where(moved[0] > 0, at, old) for moved, at, old in zip((start, cut), ends, x, strict=False))
    # Where the whole curve is flat, any one point will do, and the one nearest 0 widens no range.
    anywhere, is_flat = np.clip(0, x.low, x.high), start[0] > end[0]
    return TensorStatistics.of(np.where(is_flat, anywhere, low), np.where(is_flat, anywhere, high), x.mean, x.deviation)
