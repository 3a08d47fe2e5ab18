"""Keeping a CPU net's int32 inputs exact past 2^24, where float32 would round them.

MACE has int32 kernels for arithmetic and reductions. An operator that has none works on two halves of each number.
"""

from collections.abc import Sequence
from itertools import starmap
from typing import Any

import numpy as np

from modelbuild.formats.mace.format import Eltwise, Reduce
from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.graph.intervals import is_narrow
from modelbuild.graph.shapes import broadcast, with_rank
from modelbuild.lowering.integers import LARGEST_EXACT, needing_every_digit
from modelbuild.lowering.legalization import lower_nodes
from modelbuild.targets.netdef.emitter import arithmetic
from modelbuild.targets.netdef.emitter.net import EMITTERS, NetBuilder
from modelbuild.targets.netdef.emitter.tensors import BufferView, integers

_BASE = 4096  # float32 holds a running sum of 4,096 low halves, and of any high halves whose total fits int32
_LINEAR = frozenset({"Concat", "CumSum", "Gather", "Pad", "Slice", "Split", "Tile", "Transpose", "Where"})
_ELTWISE = {
    "Add": Eltwise.SUM,
    "Sub": Eltwise.SUB,
    "Mul": Eltwise.PROD,
    "Div": Eltwise.DIV,
    "Min": Eltwise.MIN,
    "Max": Eltwise.MAX,
    "Equal": Eltwise.EQUAL,
    "Neg": Eltwise.NEG,
    "Abs": Eltwise.ABS,
}
_REDUCTIONS = {"ReduceSum": Reduce.SUM, "ReduceMin": Reduce.MIN, "ReduceMax": Reduce.MAX}
# Each comparison is whether this extreme of the operands is the first, or the opposite of that.
_ORDERED = {
    "LessOrEqual": (Eltwise.MIN, False),
    "Greater": (Eltwise.MIN, True),
    "GreaterOrEqual": (Eltwise.MAX, False),
    "Less": (Eltwise.MAX, True),
}


def with_low_bits_first(graph: Graph) -> Graph:
    """Reduces an unbounded integer in int32 before a Cast wraps it in floats."""
    casts = [node for node in needing_every_digit(graph) if node.op_type == "Cast" and is_narrow(node.result.element)]
    return lower_nodes(graph, dict.fromkeys(casts, _cast_of_low_bits), runtime="MACE")


def _cast_of_low_bits(g: Builder, x: Value, **_: Any) -> Value:
    return g.again(g.Sub(x, g.Mul(g.Div(x, 2**16), 2**16)))


def chosen_nodes(graph: Graph) -> set[Node]:
    """Returns the nodes of a CPU net that work on int32. The others are as right in floats."""
    known = {*_ELTWISE, *_REDUCTIONS, *_ORDERED, *_LINEAR}
    divisions = {node for node in graph if node.op_type == "Div" and not node.result.is_float}
    return divisions | {node for node in needing_every_digit(graph) if node.op_type in known}


def emitted(net: NetBuilder, node: Node, operands: Sequence[BufferView]) -> BufferView | Sequence[BufferView]:
    op = node.op_type
    if op in _LINEAR:
        return _by_halves(net, node, operands)
    if op in _REDUCTIONS:
        arguments = {"reduce_type": _REDUCTIONS[op], "axis": node.attrs["axes"], "keepdims": 1}
        return net.add_int32("Reduce", operands, node.result.dims, **arguments)
    if op in _ELTWISE:
        return _eltwise(net, _ELTWISE[op], *operands)
    extreme, inverted = _ORDERED[op]  # the sign of a difference would be wrong where that overflows
    holds = _eltwise(net, Eltwise.EQUAL, _eltwise(net, extreme, *operands), operands[0])
    return arithmetic.invert(net, holds) if inverted else holds


def _by_halves(net: NetBuilder, node: Node, operands: Sequence[BufferView]) -> list[BufferView]:
    base = integers([_BASE])

    def halves(position: int, x: BufferView) -> Sequence[BufferView]:
        if (node.op_type, position) in (("Gather", 1), ("Where", 0)):
            return x, x
        if x.is_constant:
            return [integers(half) for half in np.divmod(x.array, _BASE)]
        high = _eltwise(net, Eltwise.DIV, x, base)
        return high, _eltwise(net, Eltwise.SUB, x, _eltwise(net, Eltwise.PROD, high, base))

    def applied(half: Sequence[BufferView], **changes: float) -> Sequence[BufferView]:
        results = EMITTERS[node.op_type](net, *half, **{**node.attrs, **changes})
        return [results] if isinstance(results, BufferView) else results

    high, low = zip(*starmap(halves, enumerate(operands)), strict=True)
    pairs = zip(applied(high, **{"value": 0.0} if "value" in node.attrs else {}), applied(low), strict=True)
    return [_eltwise(net, Eltwise.SUM, _eltwise(net, Eltwise.PROD, a, base), b) for a, b in pairs]


def _eltwise(net: NetBuilder, type: Eltwise, *operands: BufferView) -> BufferView:
    dims = broadcast(*(x.dims for x in operands))
    for position, x in enumerate(operands):
        if x.is_constant and x.array.size == 1 and abs(x.array.item()) <= LARGEST_EXACT:
            other = operands[1 - position].as_held
            scalar = {"scalar_input": float(x.array.item()), "scalar_input_index": position}
            return net.add_int32("Eltwise", [other], other.dims, type=type, **scalar).reshaped(*dims)
    return net.add_int32("Eltwise", [x.reshaped(*with_rank(x.dims, len(dims))) for x in operands], dims, type=type)
