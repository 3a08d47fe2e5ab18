"""Losses. ONNX's own definition of the cross-entropy rounds the loss of a confident, right answer to zero."""

import math

import numpy as np

from modelbuild.base.errors import require, require_choice
from modelbuild.frontends.onnx.readers.table import reads
from modelbuild.graph import Builder, Value, near_zero
from modelbuild.graph.decompositions import reduce, unsqueeze
from modelbuild.graph.shapes import fixed_size, with_size


@reads("SoftmaxCrossEntropyLoss")
def cross_entropy(
    g: Builder,
    scores: Value,
    labels: Value,
    weights: Value | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> list[Value]:
    require_choice("reduction", reduction, ("none", "sum", "mean"))
    require(scores.rank > 1, "the scores have rank 1 or 0, expected a batch axis and a class axis")
    classes = fixed_size(scores.dims, 1)
    log_shares = _log_softmax(g, scores)
    spread = with_size((1,) * scores.rank, 1, classes)
    hits = g.Equal(unsqueeze(g, labels, [1]), np.arange(classes, dtype=labels.element).reshape(spread))
    if ignore_index is not None:
        hits = g.And(hits, (np.arange(classes) != ignore_index).reshape(spread))
    gains = g.constant(1.0) if weights is None else g.Reshape(weights, shape=spread)
    losses = g.Where(hits, g.Mul(g.Neg(log_shares), gains), 0.0)
    loss = reduce(g, "ReduceSum", losses, [1] if reduction == "none" else range(scores.rank), keepdims=False)
    if reduction == "mean":
        loss = g.Div(loss, reduce(g, "ReduceSum", g.Where(hits, gains, 0.0), range(scores.rank), keepdims=False))
    return [loss, log_shares]


def _log_softmax(g: Builder, x: Value) -> Value:
    """Computes LogSoftmax by Log1p. The largest class adds exactly 1, so the others are summed without it."""
    shifted = g.Sub(x, g.ReduceMax(x, axes=[1]))
    peaks = g.Equal(shifted, 0.0)
    ties = g.Sub(g.ReduceSum(g.Cast(peaks, to=x.element), axes=[1]), 1.0)
    others = g.ReduceSum(g.Exp(g.Where(peaks, -math.inf, shifted)), axes=[1])
    return g.Sub(shifted, near_zero.log1p(g, g.Add(others, ties)))
