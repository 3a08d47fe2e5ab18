"""Sentis holds every tensor as float32 or int32, whatever type the file gives it."""

import math
from typing import Any

import numpy as np

from modelbuild.base.mentions import mention
from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.graph.intervals import Intervals, is_narrow, of_type
from modelbuild.lowering.integers import input_bounds
from modelbuild.lowering.legalization import Action, lower_nodes
from modelbuild.lowering.narrow_weights import encoding_of

_INT32 = of_type(np.dtype(np.int32))
_UNREADABLE = ("int16", "uint16", "uint32", "uint64")  # as constants


def in_sentis_types(graph: Graph, *, runtime: str) -> Graph:
    """Makes a lowered graph mean the same in those two types. Its narrow arithmetic is already between Casts."""
    integral = [node for node in graph if node.result.element.kind in "iu"]
    if integral:
        known = Intervals(graph, dict(input_bounds(graph)))
        actions = {node: _action(node, known) for node in integral}
        lower_nodes(
            graph, actions, runtime=runtime, hint=f"For other runtimes than Sentis, use {mention('opset', 17)}."
        )
    _store_constants_readably(graph)
    return graph


def _action(node: Node, known: Intervals) -> Action:
    element, found = node.result.element, known.before_overflow(node)
    if is_narrow(element):
        return wrapped_cast if node.op_type == "Cast" and not found.within(of_type(element)) else None
    if element == np.int32 or node.op_type in ("Min", "Max"):  # a constant saturates, which does a bound no harm
        return None
    bounds = [*found, *(bound for value in node.operands if value.is_constant for bound in known[value])]
    low = 0 if element.kind == "u" else _INT32.low
    outside = [bound for bound in bounds if math.isfinite(bound) and not low <= bound <= _INT32.high]
    return f"a value can reach {outside[0]:,.0f}, but Sentis holds {element} as int32" if outside else None


def wrapped_cast(g: Builder, x: Value, **_: Any) -> Value:
    """Keeps the low bits by arithmetic, for a runtime whose Cast to a narrow integer type does not wrap."""
    element = g.replacing.result.element
    period, lowest = 256**element.itemsize, int(np.iinfo(element).min)

    def remainder(value: Value) -> Value:
        return g.Sub(value, g.Mul(g.Div(value, period), period))

    positive = g.Add(remainder(g.Cast(x, to=np.int32)), period - lowest)  # a remainder has the dividend's sign
    shifted = remainder(positive)
    return g.Cast(g.Add(shifted, lowest) if lowest else shifted, to=element)


def _store_constants_readably(graph: Graph) -> None:
    """Keeps DequantizeLinear from quantized weights, and stores the rarer integer types as int64."""
    g = Builder(graph)
    stored: dict[Value, Value] = {}
    for node in list(iter(graph)):
        for index, operand in enumerate(node.operands):
            if operand.quant_params and operand not in stored:
                stored[operand] = g.constant(operand.array, encoding=encoding_of(operand))
            elif operand.is_constant and operand.element.name in _UNREADABLE and operand not in stored:
                g.sources = node.sources
                cast = g.restore("Cast", [g.constant(operand.array, np.int64)], {"to": operand.element})
                graph.move_before(node, cast)
                stored[operand] = cast.result
            node.replace_input_with(index, stored.get(operand, operand))
