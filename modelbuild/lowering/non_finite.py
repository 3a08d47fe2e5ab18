"""NaN and infinities, on runtimes whose kernels lose them.

Kernels drop a NaN in a minimum, or start a maximum from the lowest finite float. Guarding every such kernel would slow
every model, so a node is guarded only where the graph shows that such a value can reach it.
"""

import math
from collections.abc import Collection, Mapping
from enum import Flag, auto
from functools import cached_property, partial, reduce
from operator import or_
from typing import Any

import numpy as np

from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.graph.intervals import Interval, Intervals
from modelbuild.lowering.legalization import Action, lower_nodes

_LAYERS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul", "LSTM", "GRU", "LSTMCell", "GRUCell"})
_DOMAINS = {
    **dict.fromkeys(("Sqrt", "Log"), Interval(0, math.inf)),
    **dict.fromkeys(("Asin", "Acos", "Atanh"), Interval(-1, 1)),
    "Acosh": Interval(1, math.inf),
}
_NAN_OF_ONE_INFINITY = frozenset(
    {"Mul", "Div", "Softmax", "LogSoftmax", "ReduceSum", "ReduceMean", "CumSum", "Sin", "Cos", "Tan"}
)
_CLAMPS = frozenset({"Relu", "Clip", "HardSigmoid", "Softplus"})
_EXTREMES = {"ReduceMax": -math.inf, "MaxPool": -math.inf, "ReduceMin": math.inf}  # where each should start
_LARGEST_EXPONENT = math.log(float(np.finfo(np.float32).max))


class Risk(Flag):
    """Says what a tensor may hold beside finite numbers."""

    NONE = 0
    NAN = auto()  # the model may make one here, or tests for one, with no layer between
    INFINITY = auto()  # likewise
    FROM_INPUT = auto()  # either, if the app feeds it, with no layer between
    FROM_AFAR = auto()  # either, since something before it may


_NEAR = Risk.NAN | Risk.INFINITY
_INFINITY_OR_FED = Risk.INFINITY | Risk.FROM_INPUT
_ANY_NAN = Risk.NAN | Risk.FROM_INPUT | Risk.FROM_AFAR


class Risks(dict[Value, Risk]):
    """Holds the risk of each value of a graph. Sums and products of finite numbers are taken not to overflow."""

    def __init__(self, graph: Graph, domains: Mapping[str, Interval] | None = None) -> None:
        """Analyses a graph. `domains` has the functions that a runtime makes NaN of sooner than the source does."""
        super().__init__({value: Risk.FROM_INPUT if value.is_float else Risk.NONE for value in graph.feeds})
        self._graph = graph
        self._domains = {**_DOMAINS, **(domains or {})}
        tested = _tested(graph)
        for value in tested.intersection(graph.feeds):
            self[value] |= _NEAR
        for node in graph:
            for value in node.results:
                risk = self._of(node) if value.is_float and node.op_type != "FakeQuantize" else Risk.NONE
                self[value] = risk | _NEAR if value in tested else risk

    @cached_property
    def intervals(self) -> Intervals:
        """Most graphs never need these. Ask before changing the graph."""
        return Intervals(self._graph)

    def __missing__(self, constant: Value) -> Risk:
        self[constant] = _of_numbers(constant.array) if constant.is_float else Risk.NONE
        return self[constant]

    def _of(self, node: Node) -> Risk:
        op = node.op_type
        if op in _LAYERS:  # a NaN spreads over all that follows a layer, so no model gives it a meaning there
            risk = reduce(or_, (self[value] for value in node.operands if not value.is_constant), Risk.NONE)
            return Risk.FROM_AFAR if risk & (_NEAR | Risk.FROM_AFAR) else Risk.NONE
        risks = [self[value] for value in node.operands]
        risk = reduce(or_, {*risks, self._made_by(node)})
        if Risk.INFINITY not in risk:
            return risk
        infinite = sum(Risk.INFINITY in each for each in risks)
        if infinite and (op in _NAN_OF_ONE_INFINITY or (op in ("Add", "Sub") and infinite == 2)):
            risk |= Risk.NAN
        return risk & ~Risk.INFINITY if self.intervals[node.result].magnitude < math.inf else risk

    def _made_by(self, node: Node) -> Risk:
        """Returns what a node may make of finite operands."""
        op, operands = node.op_type, node.operands
        if op == "Pad":
            return _of_numbers(node.attrs["value"])
        if op not in ("Div", "Reciprocal", "Pow", "Exp", *self._domains):
            return Risk.NONE
        first, last = self.intervals[operands[0]], self.intervals[operands[-1]]
        if op == "Pow":
            whole = operands[1].is_constant and not (operands[1].array % 1).any()
            nan, infinity = first.low < 0 and not whole, (first.holds_zero and last.low < 0) or last.high == math.inf
        elif op == "Exp":
            nan, infinity = False, first.high > _LARGEST_EXPONENT
        elif op in self._domains:
            nan, infinity = not first.within(self._domains[op]), op == "Atanh" or (op == "Log" and first.holds_zero)
        else:
            nan, infinity = op == "Div" and first.holds_zero and last.holds_zero, last.holds_zero
        return (Risk.NAN if nan else Risk.NONE) | (Risk.INFINITY if infinity else Risk.NONE)


def _of_numbers(numbers: Any) -> Risk:
    if np.isfinite(numbers).all():
        return Risk.NONE
    return _NEAR if np.isnan(numbers).any() else Risk.INFINITY


def _tested(graph: Graph) -> set[Value]:
    """Returns the values that the model's IsNaN and IsInf look at, back to the nearest layer."""
    tested: set[Value] = set()
    for node in reversed(list(graph)):
        operands = [value for value in node.operands if value.is_float and not value.is_constant]
        tests = node.op_type == "Equal" and (
            node.operands[0] is node.operands[1] or any(value.scalar in _EXTREMES.values() for value in node.operands)
        )
        if tests or (node.op_type not in _LAYERS and not tested.isdisjoint(node.results)):
            tested.update(operands)
    return tested


def keep_non_finite(
    graph: Graph,
    *,
    runtime: str,
    lose_nan: Collection[str] = (),
    lose_infinity: Collection[str] = (),
    domains: Mapping[str, Interval] | None = None,
) -> Graph:
    """Guards the nodes that would lose a NaN or an infinity. The guards need Equal and a Where that selects.

    `lose_nan` may name Min, Max, Relu, Clip, HardSigmoid, Softplus, Sign, Atan, GreaterOrEqual, LessOrEqual and Cast,
    meaning to bool; and Sqrt and Log where they are built on Pow, which makes no NaN of minus infinity.
    `lose_infinity` may name ReduceMin, ReduceMax and MaxPool, where they start from a finite number. What those three
    make of a NaN is left alone, since onnxruntime's own answer depends on where the NaN lies.
    """
    risks = Risks(graph, domains)
    actions = {node: _nan_guard(node, risks) for node in graph if node.op_type in lose_nan}
    actions |= {node: _infinity_guard(node, risks) for node in graph if node.op_type in lose_infinity}
    return lower_nodes(graph, actions, runtime=runtime)


def _infinity_guard(node: Node, risks: Risks) -> Action:
    feared = Risk.INFINITY if node.op_type == "MaxPool" else _INFINITY_OR_FED
    return _infinite_where_all_are if risks[node.operands[0]] & feared else None


def _nan_guard(node: Node, risks: Risks) -> Action:
    op, operands = node.op_type, node.operands
    if op in ("Sqrt", "Log"):
        may_be_lowest = risks[operands[0]] & _INFINITY_OR_FED and risks.intervals[operands[0]].low == -math.inf
        return (lambda g, x: g.again(g.Max(x, -1))) if may_be_lowest else None
    # Ordinary models are full of clamps, so those are guarded only against a NaN of the model's own.
    clamps = op in _CLAMPS or (op in ("Min", "Max") and any(value.is_constant for value in operands))
    exposed = [bool(risks[value] & (Risk.NAN if clamps else _ANY_NAN)) for value in operands]
    if not any(exposed):
        return None
    if op == "Cast":
        return (lambda g, x, to: g.Not(g.Equal(x, 0))) if node.result.element.kind == "b" else None
    if op.endswith("OrEqual"):
        return lambda g, a, b: g.Or(g.apply(op.removesuffix("OrEqual"), a, b)[0], g.Equal(a, b))
    return partial(_passing_nan, exposed)


def _passing_nan(exposed: list[bool], g: Builder, *operands: Value, **_: Any) -> Value:
    result = g.again(*operands)
    for value in (value for value, may_be_nan in zip(operands, exposed, strict=True) if may_be_nan):
        result = g.Where(g.Equal(value, value), result, value)
    return result


def _infinite_where_all_are(g: Builder, x: Value, **attrs: Any) -> Value:
    op = g.replacing.op_type
    flags = g.Cast(g.Not(g.Equal(x, _EXTREMES[op])), to=np.float32)
    (any_other,) = g.apply(op.replace("Min", "Max"), flags, **attrs)
    return g.Where(g.Greater(any_other, 0), g.again(x), _EXTREMES[op])
