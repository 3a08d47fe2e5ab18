"""What the model gives if it ranks the artifact's own scores.

Where many scores nearly tie, a detector's TopK and suppression can turn rounding into a wholly different list, which no
few pushes would find. So each decision takes those of the artifact's scores that tie with the right ones. A right
artifact then gives what the model gives, while a wrong score or a wrong step after it still shows.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from modelbuild.base.arrays import Array, Arrays
from modelbuild.check.decisions import spread_of
from modelbuild.check.near_ties import ROUNDING_ERROR, SATURATING, decides
from modelbuild.check.noise import unmasked
from modelbuild.check.references.core import GraphReference, ancestors, unchanged
from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.graph.operators.elementwise import COMPARISONS
from modelbuild.graph.shapes import at_batch

Trace = Callable[[Arrays], Sequence[Array]]

_RANKING = ("TopK", "NonMaxSuppression")
_CHOOSING = (*_RANKING, "ArgMax", "ArgMin", *COMPARISONS)


class OwnScores:
    """`trace` gives every tensor that the artifact computes from the source's inputs, in running order."""

    def __init__(self, graph: Graph, trace: Trace, margin: float) -> None:
        self._graph, self._trace, self._margin = graph, trace, margin
        decisions = (node for node in graph if node.op_type in _CHOOSING and decides(node))
        operands = (_before_reshaping(value) for node in decisions for value in node.operands)
        self._scores = dict.fromkeys(value for value in operands if value.producer)
        self._saturates = any(node.op_type in SATURATING for node in ancestors(list(self._scores)))
        names = [value.label for value in graph.fetches if value.producer]
        self._reference = GraphReference(graph, names, self._with_given_scores)

    @staticmethod
    def suits(graph: Graph) -> bool:
        return any(node.op_type in _RANKING for node in graph)

    def outputs(self, feeds: Arrays) -> Arrays:
        """Runs until the scores settle, since those of a later decision depend on what the earlier ones chose."""
        tensors = self._trace(feeds)
        batch = next((len(feeds[value.label]) for value in self._graph.feeds if value.dims[:1] == (-1,)), 1)
        given = {score.label: np.full(at_batch(score.dims, batch), np.nan, np.float32) for score in self._scores}
        for _ in range(len(given) + 1):
            results = self._reference.run(feeds | {f"{name}:given": scores for name, scores in given.items()})
            earlier, given = given, {name: self._tying(results.pop(f"{name}:right"), tensors) for name in given}
            if all(np.array_equal(earlier[name], given[name], equal_nan=True) for name in given):
                return results
        return {}  # random scores never settle

    def _with_given_scores(self, g: Builder, node: Node, operands: list[Value]) -> Sequence[Value]:
        """Makes each tensor of scores an output, and lets an input replace it wherever that is not NaN."""

        def overridden(name: str, computed: Value) -> Value:
            given = g.input(f"{name}:given", computed.dims)
            return g.Where(g.Equal(given, given), given, g.output(computed, f"{name}:right"))

        pairs = zip(node.results, unchanged(g, node, operands), strict=True)
        return [overridden(old.label, new) if old in self._scores else new for old, new in pairs]

    def _tying(self, right: Array, tensors: Iterable[Array]) -> Array:
        """Finds these scores in the artifact, under any name. Returns them with NaN for each that does not tie."""
        exact, real = right.astype(np.float64), np.nan_to_num(unmasked(right), posinf=0, neginf=0)
        rounding = ROUNDING_ERROR * np.maximum(np.abs(real), self._saturates)
        width = self._margin * spread_of(real.ravel(), 0) + rounding
        with np.errstate(invalid="ignore"):
            errors = (tensor.reshape(right.shape) - exact for tensor in tensors if tensor.size == right.size)
            ties = (np.ma.masked_where(~(np.abs(error) <= width), error) for error in errors)
            # Where all the scores tie, so do those that are picked from them: take an exact copy, or else the first.
            best = max(ties, key=lambda tie: (tie.count(), not tie.filled(0).any()), default=np.ma.masked)
        return np.asarray(exact + np.ma.filled(best, np.nan), np.float32)


def _before_reshaping(value: Value) -> Value:
    while reshape := value.made_by("Reshape"):
        value = reshape.operands[0]
    return value


def without_ties(got: Array, wanted: Array, followed: Array) -> tuple[Array, int]:
    """Takes out of `got` what the artifact's own scores explain, and returns how many elements that changes."""
    ours, theirs, own = (side.astype(np.float64) for side in (got, wanted, followed))
    with np.errstate(invalid="ignore"):
        explained = ~np.isclose(own, theirs, atol=0) & (np.abs(ours - own) < np.abs(ours - theirs))
        rest = wanted + (ours - own) if wanted.dtype.kind == "f" else np.where(got == followed, wanted, got)
    return np.where(explained, rest, got).astype(got.dtype), int(explained.sum())
