"""How far a right artifact's outputs may stray because the model itself turns on a hair.

ArgMax, comparisons and rounding make a whole step of the smallest error. So the graph is run twice more, with each
such decision pushed down and then up by the error that the check allows. Outputs that move are in doubt by that much,
and all others stay exact. An exact tie is not pushed: it comes from the model's structure, as a ReLU's zeros do.
A TopK takes further runs, since several of its neighbouring scores may nearly tie at once.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from modelbuild.base.arrays import Array, Arrays
from modelbuild.base.op_table import OpTable
from modelbuild.check.decisions import spread_of
from modelbuild.check.references.core import GraphReference, ancestors, unchanged, values_by_name
from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.graph.selection import LOWEST
from modelbuild.graph.table import OPERATORS, OperatorKind

ROUNDING_ERROR = 2.0**-22  # a few steps of float32 below 1
SATURATING = ("Sigmoid", "Softplus")
_CHOICES = ("ArgMax", "ArgMin", "TopK")
_MOST_RANKS = 4  # that a near-tie may move an entry of a TopK
MOVERS = frozenset({"Cast", "Concat", "Gather", "Identity", "Reshape", "Slice", "Split", "Tile", "Transpose"})

# (builder, node, its operands, margin with the push's sign): the node's result when pushed
_PUSHES: OpTable[str, Callable[[Builder, Node, list[Value], float], Value]] = OpTable()


class Doubt(NamedTuple):
    """The values that a tensor takes when no decision is pushed, and when all are pushed down or up."""

    variants: Array  # along the first axis
    label_margin: float | None  # for labels, the relative distance from a variant that still counts as that variant

    def excuse(self, got: Array, wanted: Array) -> tuple[Array, int]:
        """Returns `got` with each element put right that a near-tie explains, and how many those are."""
        variants = np.nan_to_num(self.variants.astype(np.float32)).astype(np.float64)
        with np.errstate(invalid="ignore"):
            gap = np.abs(got.astype(np.float64) - wanted)
            reach = np.ptp(variants, axis=0)
            excused = (gap > 0) & (gap <= reach)
            if self.label_margin is not None:  # a tie of the labels 0 and 19 says nothing for 7
                slack = self.label_margin * np.abs(variants) * (wanted.dtype.kind == "f")
                excused |= (reach > slack.max(axis=0)) & (gap > reach)  # the farthest variant, and its own rounding
                excused &= (np.abs(got - variants) <= slack).any(axis=0)
        return np.where(excused, wanted, got), int(excused.sum())


class NearTies:
    """Finds the doubt about some named values. `feeds` are a few sets of inputs, which show how far scores spread."""

    def __init__(self, graph: Graph, names: Sequence[str], feeds: Sequence[Arrays], margin: float) -> None:
        self._margin = margin
        values = values_by_name(graph)
        decisions = set(filter(decides, ancestors([values[name] for name in names])))
        doubtful = downstream(graph, decisions)
        choices = [node for node in graph if node in decisions and node.op_type in _CHOICES]
        self._labels = {value.label for value in downstream(graph, set(choices), _keeps_labels)}
        self.names = [name for name in names if values[name] in doubtful]
        spreads = _spreads(graph, choices, feeds)
        reach = _MOST_RANKS if any(node.op_type == "TopK" for node in choices) else 1
        self._variants = [
            GraphReference(graph, self.names, partial(_pushed, ranks, margin, spreads))
            for ranks in (range(-reach, reach + 1) if self.names else ())
        ]

    def doubts(self, feeds: Arrays) -> dict[str, Doubt]:
        """Returns the doubt about each value that depends on a decision."""
        runs = [variant.run(feeds) for variant in self._variants]
        return {
            name: Doubt(np.array([run[name] for run in runs]), self._margin if name in self._labels else None)
            for name in self.names
        }


def decides(node: Node) -> bool:
    keeps_fractions = node.op_type == "Cast" and node.result.element.kind in "fb"
    return node.op_type in (*_PUSHES, "TopK") and node.operands[0].is_float and not keeps_fractions


def _keeps_labels(node: Node) -> bool:
    return node.op_type in (*MOVERS, "OneHot") or OPERATORS[node.op_type].kind is OperatorKind.ELEMENTWISE


def downstream(graph: Graph, starts: set[Node], passes: Callable[[Node], bool] = lambda _: True) -> set[Value]:
    found: set[Value] = set()
    for node in graph:
        if node in starts or (passes(node) and not found.isdisjoint(node.operands)):
            found.update(node.results)
    return found


def _spreads(graph: Graph, choices: Sequence[Node], feeds: Sequence[Arrays]) -> dict[Node, float]:
    """Measures how far the scores of each choice typically spread."""
    inputs = {value.label for value in graph.feeds}
    computed = list(dict.fromkeys(node.operands[0].label for node in choices if node.operands[0].label not in inputs))
    scores = GraphReference(graph, computed) if computed else None
    runs = [feed | scores.run(feed) if scores else feed for feed in feeds]

    def spread(node: Node) -> float:
        return float(np.mean([spread_of(run[node.operands[0].label], node.attrs["axis"]) for run in runs]))

    return {node: spread(node) for node in choices}


def _pushed(
    ranks: int, margin: float, spreads: Mapping[Node, float], g: Builder, node: Node, operands: list[Value]
) -> Sequence[Value]:
    """Pushes a decision down or up by the sign of `ranks`, which is also how far a TopK looks."""
    if not (ranks and decides(node)):
        return unchanged(g, node, operands)
    width = margin * spreads.get(node, 1)
    if node.op_type == "TopK":
        return _neighbouring_ranks(g, node, *operands, ranks=ranks, width=width)
    return [_PUSHES[node.op_type](g, node, operands, math.copysign(width, ranks))]


def _neighbouring_ranks(g: Builder, node: Node, x: Value, *, ranks: int, width: float) -> Sequence[Value]:
    """Gives each place of a TopK the index that lies `ranks` places further on, if their scores nearly tie."""
    k, axis = node.attrs["k"], node.attrs["axis"]
    longer = min(k + _MOST_RANKS, x.dims[axis])
    ranked = g.apply("TopK", x, **{**node.attrs, "k": longer})
    scores, indices = (g.Gather(value, np.arange(k), axis=axis) for value in ranked)
    others = np.clip(np.arange(k) + ranks, 0, longer - 1)
    other_scores, other_indices = (g.Gather(value, others, axis=axis) for value in ranked)
    gaps, most = g.Abs(g.Sub(scores, other_scores)), g.Add(g.Mul(g.Abs(scores), ROUNDING_ERROR), width)
    return scores, g.Where(g.And(g.Greater(gaps, 0.0), g.LessOrEqual(gaps, most)), other_indices, indices)


def _shifted(g: Builder, x: Value, push: float, *, tie: Value | float) -> Value:
    typical = g.ReduceMean(g.Abs(x), axes=range(x.rank))
    return g.Where(g.Equal(x, tie), x, g.Add(x, g.Mul(typical, push)))


@_PUSHES.register("ArgMax", "ArgMin")
def _runner_up(g: Builder, node: Node, operands: list[Value], push: float) -> Value:
    """Chooses the entry next to the best, or when pushed up the one after that, if its score is within the push."""
    (x,), axes = operands, [node.attrs["axis"]]
    best = g.ReduceMax(x, axes=axes) if node.op_type == "ArgMax" else g.ReduceMin(x, axes=axes)
    gaps, width = g.Abs(g.Sub(x, best)), g.Add(g.Mul(g.Abs(best), ROUNDING_ERROR), abs(push))
    choice, passed = g.repeat(node, x)[0], g.constant(0.0)
    for _ in range(2 if push > 0 else 1):
        behind = g.Where(g.Greater(gaps, passed), gaps, math.inf)
        passed = g.ReduceMin(behind, axes=axes)
        choice = g.Where(g.LessOrEqual(passed, width), g.ArgMin(behind, axis=axes[0]), choice)
    return choice


@_PUSHES.register("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
def _comparison(g: Builder, node: Node, operands: list[Value], push: float) -> Value:
    return g.repeat(node, _shifted(g, g.Sub(*operands), push, tie=0), 0)[0]


@_PUSHES.register("Floor", "Ceil", "Round", "Cast")
def _rounding(g: Builder, node: Node, operands: list[Value], push: float) -> Value:
    return g.repeat(node, _shifted(g, operands[0], push, tie=g.Floor(operands[0])))[0]


@_PUSHES.register("NonMaxSuppression")
def _thresholds(g: Builder, node: Node, operands: list[Value], push: float) -> Value:
    """Keeps fewer boxes when pushed down, and more when pushed up."""
    overlap, score = node.attrs["iou_threshold"], node.attrs["score_threshold"]
    pushed = {
        "iou_threshold": min(overlap * (1 + push), 1.0),
        "score_threshold": max(score * (1 - math.copysign(1, score) * push), min(score, LOWEST)),
    }
    return g.apply(node.op_type, *operands, **{**node.attrs, **pushed})[0]


@_PUSHES.register("Sign")
def _sign(g: Builder, node: Node, operands: list[Value], push: float) -> Value:
    return g.Sign(_shifted(g, operands[0], push, tie=0))


@_PUSHES.register(*SATURATING)
def _saturating(g: Builder, node: Node, operands: list[Value], push: float) -> Value:
    # Near 0 these are computed to an absolute error, which is all there is to a detector's scores on noise.
    return g.Add(*g.repeat(node, *operands), math.copysign(ROUNDING_ERROR, push))


@_PUSHES.register("ReduceSum", "ReduceMean")
def _cancelling(g: Builder, node: Node, operands: list[Value], push: float) -> Value:
    # Terms that cancel leave only their rounding, which depends on the order that they are added in.
    (total,), (magnitude,) = g.repeat(node, *operands), g.repeat(node, g.Abs(*operands))
    rounding = g.Mul(magnitude, math.copysign(ROUNDING_ERROR, push))
    # Other sums stay: a pushed mean, once subtracted, would undo the push of a sum after it.
    cancels = g.Less(g.Abs(g.Mul(total, push)), g.Abs(rounding))
    return g.Where(cancels, g.Add(total, rounding), total)
