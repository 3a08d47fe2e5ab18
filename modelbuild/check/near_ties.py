"""How far a right artifact's outputs may stray because the model itself turns on a hair.

ArgMax, comparisons and rounding make a whole step of the smallest error. So the graph is run twice more, with each
such decision pushed down and then up by the error that the check allows. Outputs that move are in doubt by that much,
and all others stay exact. An exact tie is not pushed: it comes from the model's structure, as a ReLU's zeros do.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from modelbuild.arrays import Array, Arrays
from modelbuild.check.metrics import Limits
from modelbuild.check.references.core import GraphReference, ending_at
from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.graph.table import F

_UINT8_MARGIN = 0.05  # a limit on the cosine bounds no one element, so a near-tie needs a width of its own
_ROUNDING_ERROR = 2.0**-22  # a few steps of float32 below 1

# (builder, node, relative margin with the push's sign): the node's result when pushed, or None to leave it
_PUSHES: dict[str, Callable[[Builder, Node, float], Value | None]] = {}


def doubts(graph: Graph, names: Sequence[str], feeds: Sequence[Arrays], limits: Limits) -> list[Arrays]:
    """For each set of inputs, how far each element of the named values may be from the reference's."""
    margin = limits.get("max_error", _UINT8_MARGIN)
    variants = [GraphReference(_pushed(ending_at(graph, names), push), names) for push in (0, -margin, margin)]
    spans = []
    for feed in feeds:
        runs = [variant.run(feed) for variant in variants]
        stacked = {name: np.nan_to_num(np.array([run[name] for run in runs], np.float32)) for name in names}
        spans.append({name: np.ptp(values.astype(np.float64), axis=0) for name, values in stacked.items()})
    return spans


def excuse(got: Sequence[Array], wanted: Sequence[Array], doubt: Sequence[Array]) -> tuple[list[Array], int]:
    """`got` with each element put right that is wrong by no more than its doubt, and how many those are."""
    with np.errstate(invalid="ignore"):
        gaps = [np.abs(ours.astype(np.float64) - theirs) for ours, theirs in zip(got, wanted, strict=True)]
    excused = [(gap > 0) & (gap <= span) for gap, span in zip(gaps, doubt, strict=True)]
    return list(map(np.where, excused, wanted, got)), sum(int(mask.sum()) for mask in excused)


def _pushed(graph: Graph, push: float) -> Graph:
    decisions = [node for node in graph if node.op_type in _PUSHES and node.operands[0].is_float]
    for node in decisions if push else ():
        g = Builder(graph, after=node)
        if (result := _PUSHES[node.op_type](g, node, push)) is not None:
            g.replace(node.result, result)
            graph.prune([node])
    return graph


def _pushes(*ops: str) -> Callable[[F], F]:
    def register(push: F) -> F:
        _PUSHES.update(dict.fromkeys(ops, push))
        return push

    return register


def _shifted(g: Builder, x: Value, push: float, *, tie: Value | float) -> Value:
    typical = g.ReduceMean(g.Abs(x), axes=range(x.rank))
    return g.Where(g.Equal(x, tie), x, g.Add(x, g.Mul(typical, push)))


@_pushes("ArgMax", "ArgMin")
def _runner_up(g: Builder, node: Node, push: float) -> Value:
    """The first or the last entry that comes within the margin of the best."""
    (x,), axes = node.operands, [node.attrs["axis"]]
    best = g.ReduceMax(x, axes=axes) if node.op_type == "ArgMax" else g.ReduceMin(x, axes=axes)
    gap = g.Abs(g.Sub(x, best))
    rivals = g.Cast(g.And(g.Greater(gap, 0), g.LessOrEqual(gap, g.Mul(g.Abs(best), abs(push)))), to="float32")
    rival = g.ArgMax(rivals, axis=axes[0], select_last_index=push > 0)
    return g.Where(g.Greater(g.ReduceMax(rivals, axes=axes), 0), rival, *g.repeat(node, x))


@_pushes("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
def _comparison(g: Builder, node: Node, push: float) -> Value:
    return g.repeat(node, _shifted(g, g.Sub(*node.operands), push, tie=0), 0)[0]


@_pushes("Floor", "Ceil", "Round", "Cast")
def _rounding(g: Builder, node: Node, push: float) -> Value | None:
    (x,) = node.operands
    return None if node.result.element.kind == "b" else g.repeat(node, _shifted(g, x, push, tie=g.Floor(x)))[0]


@_pushes("Sign")
def _sign(g: Builder, node: Node, push: float) -> Value:
    return g.Sign(_shifted(g, node.operands[0], push, tie=0))


@_pushes("Sigmoid", "Softplus")
def _saturating(g: Builder, node: Node, push: float) -> Value:
    """Near 0 these are computed to an absolute error, which is all there is to a detector's scores on noise."""
    return g.Add(*g.repeat(node, *node.operands), math.copysign(_ROUNDING_ERROR, push))


@_pushes("ReduceSum", "ReduceMean")
def _cancelling(g: Builder, node: Node, push: float) -> Value:
    """Terms that cancel leave only their rounding, which depends on the order that they are added in."""
    (x,) = node.operands
    total, rounding = g.again(x), g.Mul(g.again(g.Abs(x)), math.copysign(_ROUNDING_ERROR, push))
    # Other sums stay: a pushed mean, once subtracted, would undo the push of a sum after it.
    cancels = g.Less(g.Abs(g.Mul(total, push)), g.Abs(rounding))
    return g.Where(cancels, g.Add(total, rounding), total)
