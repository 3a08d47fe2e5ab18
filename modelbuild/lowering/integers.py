"""Integer tensors on a runtime that holds them as float32, which is exact up to 2^24.

Range analysis decides. An input of 32 or 64 bits has the bounds that `input_ranges` declares, or those of the table
that it indexes. With neither it is unbounded, and the app must keep it, and sums of it, within 2^24. Its products
are refused where their last digits matter, as is whatever else may pass 2^24.
"""

import math
from collections.abc import Iterator
from enum import IntEnum
from functools import partial
from typing import Any

import numpy as np

from modelbuild.base.arrays import Shape
from modelbuild.base.mentions import Blank, mention
from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.graph.intervals import SELECTING, Interval, Intervals, is_narrow, of_type, rounded_down
from modelbuild.graph.operators.elementwise import COMPARISONS
from modelbuild.lowering.legalization import Action, lower_nodes

LARGEST_EXACT = 2**24

_EXACT = Interval(-LARGEST_EXACT, LARGEST_EXACT)
_PRODUCTS = frozenset({"Mul", "Pow", "ReduceProd", "MatMul"})
_ARITHMETIC = _PRODUCTS | {"Add", "Sub", "ReduceSum", "CumSum"}
_KEEPS_RELATIVE_ERROR = SELECTING | {"Abs", "Cast", "Concat", "Max", "Min", "Neg", "Pad", "ReduceSum", "Where"}
_BOUNDS = mention("input_ranges", {"NAME": [Blank("min"), Blank("max")]})
_HINT = f"If the integer inputs keep it smaller, declare their bounds with {_BOUNDS}."


class _Need(IntEnum):
    """Says how exact an integer must be where it is past 2^24."""

    NOTHING = 0  # it only becomes an index, which is never that large
    ROUNDED = 1  # it only becomes a float, which the source rounds too
    EXACT = 2


def has_integer_arithmetic(graph: Graph) -> bool:
    return any(node.op_type in _ARITHMETIC and not node.result.is_float for node in graph)


def exact_integers(graph: Graph, *, runtime: str) -> Graph:
    """Makes 8- and 16-bit integers wrap as the source's do, and refuses the nodes that float32 could get wrong."""
    if not any(_is_integer(value) for node in graph for value in (*node.operands, *node.results)):
        return graph
    known = Intervals(graph, dict(input_bounds(graph)))
    needs = _needs(graph, known)
    actions = {node: _action(node, known, needs) for node in graph}
    limit = f"{runtime} holds integers as float32, which is exact up to {LARGEST_EXACT:,}"
    actions |= {node: f"{found}, but {limit}" for node, found in actions.items() if isinstance(found, str)}
    return lower_nodes(graph, actions, runtime=runtime, hint=_HINT)


def needing_every_digit(graph: Graph) -> list[Node]:
    """Returns the nodes that float32 gets wrong if an unbounded input passes 2^24. Real int32 can do better."""
    fed = set(filter(_is_integer, graph.feeds))
    if not fed:
        return []
    known = Intervals(graph, dict(input_bounds(graph)))
    needs, nodes = _needs(graph, known), []
    for node in graph:
        unbounded = [
            at for at, value in enumerate(node.operands) if value in fed and known[value].magnitude == math.inf
        ]
        if unbounded:
            fed.update(filter(_is_integer, node.results))
            rounds = any(_may_round(value, known) for value in node.operands if _is_integer(value) and value.producer)
            if not rounds and any(_need(node, at, needs, known) is _Need.EXACT for at in unbounded):
                nodes.append(node)
    return nodes


def _is_integer(value: Value) -> bool:
    return value.element.kind in "iu"


def input_bounds(graph: Graph) -> Iterator[tuple[Value, Interval]]:
    """Yields the bounds of each wide integer input that has any: those declared, or of the table that it indexes."""
    declared = graph.metadata.input_ranges
    for value in graph.feeds:
        if not _is_integer(value) or is_narrow(value.element):
            continue
        if value.label in declared:
            yield value, Interval(*declared[value.label])
        elif size := min(_indexed_sizes(value), default=0):
            yield value, Interval(-size if value.element.kind == "i" else 0, size - 1)


def _indexed_sizes(value: Value) -> Iterator[int]:
    """Yields the size of each axis that all of a value's elements index."""
    pending = [value]
    while pending:
        indices = pending.pop()
        for node in indices.consumers:
            if node.op_type == "Gather" and node.operands[1] is indices:
                yield node.operands[0].dims[node.attrs["axis"]]
            elif node.op_type in ("Cast", "Reshape", "Transpose") and node.result.element.kind == "i":
                pending += [] if is_narrow(node.result.element) else [node.result]


def _needs(graph: Graph, known: Intervals) -> dict[Value, _Need]:
    """Returns how exact the consumers of each value need it to be."""
    needs = dict.fromkeys(graph.fetches, _Need.EXACT)
    for node in reversed(list(graph)):
        for position, value in enumerate(node.operands):
            if _is_integer(value):
                needs[value] = max(needs.get(value, _Need.NOTHING), _need(node, position, needs, known))
    return needs


def _need(node: Node, position: int, needs: dict[Value, _Need], known: Intervals) -> _Need:
    op, element = node.op_type, node.result.element
    onward = max(needs.get(value, _Need.NOTHING) for value in node.results)
    if op == "Gather" and position == 1:
        return _Need.NOTHING
    narrows = op == "Cast" and element.kind in "iu" and element.itemsize < node.operands[0].element.itemsize
    if is_narrow(element) or (narrows and onward is _Need.ROUNDED and _may_round(node.operands[0], known)):
        return _Need.EXACT
    if op in ("OneHot", "Sign") or (op == "Cast" and not _is_integer(node.result)):
        return _Need.ROUNDED
    if op in (*COMPARISONS, "Add", "Sub", "Mul"):
        other = node.operands[1 - position]
        both_large = known[other].magnitude >= LARGEST_EXACT
        if op in COMPARISONS:
            return _Need.EXACT if both_large else _Need.ROUNDED
        may_wrap = element.itemsize == 4 and _may_round(node.result, known)
        # Large numbers may cancel, or their product may wrap round in 32 bits.
        delicate = {"Add": _may_round(other, known), "Sub": both_large, "Mul": may_wrap}
        return _Need.EXACT if delicate[op] and (op == "Sub" or onward is not _Need.NOTHING) else onward
    return onward if op in _KEEPS_RELATIVE_ERROR else _Need.EXACT


def _may_round(value: Value, known: Intervals) -> bool:
    node = value.producer
    return _passes(known[value]) or (node is not None and _multiplies_unbounded(node, known))


def _passes(interval: Interval) -> bool:
    """Returns whether a known bound is past 2^24."""
    return any(LARGEST_EXACT < abs(bound) < math.inf for bound in interval)


def _multiplies_unbounded(node: Node, known: Intervals) -> bool:
    if node.op_type not in _PRODUCTS or rounded_down(node.result) or known.before_overflow(node).magnitude < math.inf:
        return False
    return node.op_type == "ReduceProd" or min(known[value].magnitude for value in node.operands) > 1


def _action(node: Node, known: Intervals, needs: dict[Value, _Need]) -> Action:
    """Returns a rewrite that wraps, or what the node does that float32 cannot follow."""
    op, result = node.op_type, node.result
    for value in filter(_is_integer, node.operands):
        if _is_too_large(value, node, known) and (op in _ARITHMETIC or needs[value] is _Need.EXACT):
            return f"an operand reaches {known[value].magnitude:,.0f}"
    if op == "Gather" and not node.operands[1].is_constant:
        size = node.operands[0].dims[node.attrs["axis"]]
        return f"an index can reach {size - 1:,}" if size > LARGEST_EXACT else None
    if not _is_integer(result):
        return None
    found = known.before_overflow(node)
    if op == "ReduceMean":
        return _mean_action(node, found)
    if is_narrow(result.element):
        return _narrow_action(node, found)
    if result.element.kind == "u" and found.low < 0:
        return f"a negative result would wrap round to a large {result.element}"
    if op == "Div" and _passes(known[node.operands[0]]):
        return f"an operand can reach {known[node.operands[0]].magnitude:,.0f}"
    if op in (*_ARITHMETIC, "ArgMax", "ArgMin") and _may_round(result, known):
        need = _Need.EXACT if op == "CumSum" else needs.get(result, _Need.NOTHING)  # which would drift, not only round
        if need is _Need.EXACT or (need is _Need.ROUNDED and _may_overflow(node, known)):
            return f"the result can reach {found.magnitude:,.0f}" if _passes(found) else "the result has no known bound"
    return None


def _is_too_large(value: Value, consumer: Node, known: Intervals) -> bool:
    """Returns whether a constant or an input is not held exactly, or shows that the model deals in such numbers."""
    if value.producer is not None or known[value].magnitude == math.inf:
        return False
    if not value.is_constant:
        return _passes(known[value])
    if known[value].magnitude < LARGEST_EXACT:
        return False
    if consumer.op_type in ("Min", "Max"):
        return _passes(known.before_overflow(consumer))
    if consumer.op_type in ("Where", "Concat", "Gather") and known[value].within(of_type(np.dtype(np.int32))):
        return bool((value.array.astype(np.float32).astype(np.int64) != value.array).any())
    return True


def _may_overflow(node: Node, known: Intervals) -> bool:
    """Returns whether the source's own type may wrap."""
    found, largest = known.before_overflow(node).magnitude, of_type(node.result.element).high
    if found == math.inf and node.op_type == "Mul":
        found = math.prod(min(known[value].magnitude, LARGEST_EXACT) for value in node.operands)
    return found > largest


def _mean_action(node: Node, found: Interval) -> Action:
    """Divides the exact sum instead, since a mean of floats may fall just short of a whole number."""
    count = math.prod(node.operands[0].dims[axis] for axis in node.attrs["axes"])
    if LARGEST_EXACT < found.magnitude * abs(count) < math.inf:
        return f"the sum can reach {found.magnitude * abs(count):,.0f}"

    def by_sum(g: Builder, x: Value, *, axes: Shape) -> Value:
        wide = g.Cast(x, to=np.int32) if is_narrow(x.element) else x
        return g.Cast(g.Div(g.ReduceSum(wide, axes=axes), count), to=x.element)

    return by_sum if count > 0 else None


def _narrow_action(node: Node, found: Interval) -> Action:
    if found.within(of_type(node.result.element)):
        return None
    if node.op_type == "Cast":
        return lambda g, x, **_: _wrapped(g, _as_float(g, x), node.result.element)
    if found.within(_EXACT):
        return _in_int32
    if node.op_type == "Mul":
        return _product_by_bytes
    return f"the result can reach {found.magnitude:,.0f} before it wraps round"


def _as_float(g: Builder, x: Value) -> Value:
    return g.Cast(g.Cast(x, to=np.int32) if x.is_float else x, to=np.float32)


def _modulo(g: Builder, x: Value, period: int) -> Value:
    """Computes a remainder, which is exact for any whole float since the period is a power of 2."""
    return g.Sub(x, g.Mul(g.Floor(g.Mul(x, 1 / period)), period))


def _wrapped(g: Builder, x: Value, element: np.dtype[Any]) -> Value:
    """Casts whole floats to a narrow type, which keeps their low bits."""
    period = 256**element.itemsize
    low = _modulo(g, x, period)
    if element.kind == "i":
        low = g.Sub(low, g.Mul(g.Floor(g.Mul(low, 2 / period)), period))
    return g.Cast(low, to=element)


def _in_int32(g: Builder, *operands: Value, **_: Any) -> Value:
    wide = g.again(*(g.Cast(value, to=np.int32) for value in operands))
    return _wrapped(g, _as_float(g, wide), g.replacing.result.element)


def _product_by_bytes(g: Builder, a: Value, b: Value) -> Value:
    """Multiplies 16-bit integers, one byte of `b` at a time."""
    times = partial(g.Mul, _as_float(g, a))
    whole = _as_float(g, b)
    low = _modulo(g, whole, 256)
    high = _modulo(g, times(g.Floor(g.Mul(whole, 1 / 256))), 256)
    return _wrapped(g, g.Add(g.Mul(high, 256), _modulo(g, times(low), 65536)), a.element)
