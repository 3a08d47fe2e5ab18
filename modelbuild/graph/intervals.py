"""Range analysis: bounds on each tensor that hold for every input."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from modelbuild.base.arrays import Shape
from modelbuild.graph.operators.elementwise import STEPS
from modelbuild.graph.structure import Graph, Node, Value

# Each element of the result is an element of the first operand, or a weighted mean of some.
SELECTING = frozenset(
    {"Identity", "Reshape", "Transpose", "Slice", "Split", "Gather", "Tile", "RepeatBatch", "SymmetricPad"}
    | {"DepthToSpace", "SpaceToDepth", "ChannelShuffle", "MaxPool", "ReduceMax", "ReduceMin"}
)
_WITH_INDICES = ("MaxPoolWithIndices", "TopK")  # these select too, and their second result says from where
_INT32_END = 2**31 - 1


class Interval(NamedTuple):
    """Holds the bounds of all the elements that are not NaN. An infinite bound says that none is known."""

    low: float
    high: float

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    @property
    def holds_zero(self) -> bool:
        return self.low <= 0 <= self.high

    def within(self, other: Interval) -> bool:
        return other.low <= self.low and self.high <= other.high


UNKNOWN = Interval(-math.inf, math.inf)


def of_type(element: np.dtype[Any]) -> Interval:
    """Returns all that a type can hold."""
    if element.kind in "iu":
        return Interval(float(np.iinfo(element).min), float(np.iinfo(element).max))
    return UNKNOWN if element.kind == "f" else Interval(0, 1)


def is_narrow(element: np.dtype[Any]) -> bool:
    """Returns whether a type is one of the integers of 8 or 16 bits, whose overflow models rely on."""
    return element.kind in "iu" and element.itemsize <= 2


class Intervals(dict[Value, Interval]):
    """Holds the interval of each value of a graph. Integers of 32 and 64 bits are taken never to overflow."""

    def __init__(self, graph: Graph, declared: Mapping[Value, Interval] | None = None) -> None:
        super().__init__({value: _unknown(value.element) for value in graph.feeds} | dict(declared or {}))
        with np.errstate(all="ignore"):
            for node in graph:
                found = self.before_overflow(node)
                for value in node.results:
                    if value.position == 1 and node.op_type in _WITH_INDICES:
                        self[value] = _positions(node.operands[0], node.attrs.get("axis"))
                    elif value.is_float:  # rounding keeps order, so rounded bounds hold for rounded results
                        self[value] = Interval(*map(float, np.array(found, np.float32)))
                    else:
                        self[value] = found if found.within(_unknown(value.element)) else _unknown(value.element)

    def __missing__(self, constant: Value) -> Interval:
        """Measures a constant when it is first asked for, which spares reading the weights of layers."""
        array = constant.array
        ends = [float(extreme.reduce(array, axis=None)) for extreme in (np.fmin, np.fmax)] if array.size else [0, 0]
        self[constant] = UNKNOWN if math.isnan(ends[0]) else Interval(*ends)
        return self[constant]

    def before_overflow(self, node: Node) -> Interval:
        """Returns the interval of a node's results, if their type could hold any number."""
        op, operands = node.op_type, node.operands
        if op in SELECTING or op in ("ReduceMean", "AveragePool", *_WITH_INDICES):
            return self[operands[0]]
        if node.result.element.kind == "b":
            return Interval(0, 1)
        squares = (op == "Mul" and operands[0] is operands[1]) or (op == "Pow" and operands[1].scalar == 2)
        if squares and node.result.is_float:
            return _product(*[_absolute(self[operands[0]])] * 2)
        if op == "Sub" and (division := rounded_down(operands[1])) and division.operands[0] is operands[0]:
            dividend, largest = self[operands[0]], self[division.operands[1]].magnitude - 1  # a remainder
            return Interval(-largest if dividend.low < 0 else 0, largest)
        if division := rounded_down(node.result):
            return _hull(self[division.operands[0]], Interval(0, 0))
        if op in _BY_NODE:
            return _BY_NODE[op](self, node, **node.attrs)
        if op not in _BY_OPERANDS:
            return _unknown(node.result.element)
        found = _BY_OPERANDS[op](*(self[value] for value in operands), **node.attrs)
        if math.isnan(found.low) or math.isnan(found.high):
            return UNKNOWN
        if node.result.is_float:
            return found
        low, high = map(float, np.trunc(found))
        if op in ("Min", "Max"):  # exporters write "no bound" as the end of a type
            return Interval(low if low > -_INT32_END else -math.inf, high if high < _INT32_END else math.inf)
        return Interval(low, high)


def rounded_down(value: Value) -> Node | None:
    """Returns the integer division, where a value is `a / b * b`."""
    product = value.made_by("Mul")
    if product is None or value.is_float:
        return None
    for quotient, factor in (product.operands, product.operands[::-1]):
        if (division := quotient.made_by("Div")) and division.operands[1].identity == factor.identity:
            return division
    return None


def _unknown(element: np.dtype[Any]) -> Interval:
    return of_type(element) if element.itemsize <= 2 else Interval(0, math.inf) if element.kind == "u" else UNKNOWN


def _hull(*intervals: Interval) -> Interval:
    return Interval(min(each.low for each in intervals), max(each.high for each in intervals))


def _sum(a: Interval, b: Interval) -> Interval:
    return Interval(a.low + b.low, a.high + b.high)


def _negated(x: Interval) -> Interval:
    return Interval(-x.high, -x.low)


def _absolute(x: Interval) -> Interval:
    return Interval(max(x.low, -x.high, 0), x.magnitude)


def _product(a: Interval, b: Interval) -> Interval:
    corners = [left * right if left and right else 0 for left in a for right in b]
    return Interval(min(corners), max(corners))


def _quotient(intervals: Intervals, node: Node) -> Interval:
    a, b = (intervals[value] for value in node.operands)
    if b.holds_zero and node.result.is_float:
        return Interval(0, math.inf) if min(a.low, b.low) >= 0 else UNKNOWN
    if b.holds_zero:  # no integer divisor is below 1 in magnitude
        return _product(a, Interval(-float(b.low < 0), 1))
    corners = [left / right if math.isfinite(right) else 0 for left in a for right in b]
    ends = (min(corners), max(corners))
    return Interval(*ends) if node.result.is_float else Interval(*map(float, np.trunc(ends)))


def _power(base: Interval, exponent: Interval) -> Interval:
    with np.errstate(all="ignore"):
        corners = np.power.outer(np.array(_absolute(base), float), exponent)
    return Interval(float(corners.min() if base.low >= 0 else -corners.max()), float(corners.max()))


def _rising(function: Callable[..., Any], least: float = -math.inf) -> Callable[[Interval], Interval]:
    """Returns the rule of a function that never falls, and is NaN below `least`."""
    return lambda x: Interval(*map(float, function(np.maximum(np.array(x, float), least))))


def _clip(x: Interval, *, low: float, high: float) -> Interval:
    return Interval(min(max(x.low, low), high), min(max(x.high, low), high))


def _terms(x: Value, axes: Shape) -> Interval:
    """Returns how many elements lie along the axes. A dynamic batch is at least 1."""
    count = math.prod(x.dims[axis] for axis in axes)
    return Interval(count, count) if count >= 0 else Interval(-count, math.inf)


def _total(intervals: Intervals, node: Node, *, axes: Shape) -> Interval:
    return _product(intervals[node.operands[0]], _terms(node.operands[0], axes))


def _running_total(intervals: Intervals, node: Node, *, axis: int, **_: bool) -> Interval:
    return _hull(_total(intervals, node, axes=(axis,)), Interval(0, 0))


def _matrix_product(intervals: Intervals, node: Node) -> Interval:
    a, b = node.operands
    if a.is_float:
        return UNKNOWN
    return _product(_product(intervals[a], intervals[b]), _terms(a, (a.rank - 1,)))


def _padded(x: Interval, *, value: float, **_: Any) -> Interval:
    return _hull(x, Interval(value, value))


def _representable(x: Interval, *, scale: float, zero_point: int, element: str = "uint8") -> Interval:
    return Interval(-zero_point * scale, (STEPS[element] - zero_point) * scale)


_BY_OPERANDS: dict[str, Callable[..., Interval]] = {
    "Abs": _absolute,
    "Add": _sum,
    "Cast": lambda x, to: x,
    "Ceil": _rising(np.ceil),
    "Clip": _clip,
    "Concat": lambda *parts, axis: _hull(*parts),
    "Exp": _rising(np.exp),
    "FakeQuantize": _representable,
    "Floor": _rising(np.floor),
    "HardSigmoid": lambda x, **_: Interval(0, 1),
    "Log": _rising(np.log, 0),
    "Max": lambda a, b: Interval(max(a.low, b.low), max(a.high, b.high)),
    "Min": lambda a, b: Interval(min(a.low, b.low), min(a.high, b.high)),
    "Mul": _product,
    "Neg": _negated,
    "OneHot": lambda x, depth, on, off: Interval(min(on, off), max(on, off)),
    "Pad": _padded,
    "Pow": _power,
    "Relu": lambda x: _clip(x, low=0, high=math.inf),
    "Round": _rising(np.rint),
    "Sigmoid": lambda x: Interval(0, 1),
    "Sign": _rising(np.sign),
    "Softmax": lambda x, axis: Interval(0, 1),
    "Softplus": _rising(lambda x: np.logaddexp(x, 0)),
    "Sqrt": _rising(np.sqrt, 0),
    "Sub": lambda a, b: _sum(a, _negated(b)),
    "Tanh": _rising(np.tanh),
    "Where": lambda condition, a, b: _hull(a, b),
}
_BY_NODE: dict[str, Callable[..., Interval]] = {
    **dict.fromkeys(("ArgMax", "ArgMin"), lambda _, node, axis, **__: _positions(node.operands[0], axis)),
    "CumSum": _running_total,
    "Div": _quotient,
    "MatMul": _matrix_product,
    "Multinomial": lambda _, node, **__: _positions(node.operands[0], 1),
    "NonMaxSuppression": lambda _, node, **__: Interval(-1, max(node.operands[1].dims) - 1),
    "NonZero": lambda _, node: _positions(node.operands[0], 0),
    "ReduceProd": lambda known, node, axes: _power(known[node.operands[0]], _terms(node.operands[0], axes)),
    "ReduceSum": _total,
}


def _positions(x: Value, axis: int | None) -> Interval:
    """Returns the bounds of an index along an axis, or with None into all the elements."""
    return Interval(0, _terms(x, tuple(range(x.rank)) if axis is None else (axis,)).high - 1)
