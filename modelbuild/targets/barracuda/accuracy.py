"""Keeping Barracuda's kernels right on infinities, NaN, huge numbers and long sums.

The unsafe and Burst back ends compute Relu and LeakyRelu from absolute values, which makes NaN of minus infinity. Those
layers are the fastest, so they are kept wherever the graph shows no such value.
"""

import math
from functools import reduce

import numpy as np

from modelbuild.graph import Builder, Graph, Node, Value, decompositions
from modelbuild.lowering.integers import exact_integers
from modelbuild.lowering.legalization import Action, LegalizationRules, expand, lower_nodes
from modelbuild.lowering.non_finite import Risk, Risks, keep_non_finite
from modelbuild.lowering.rewrites import activations, sums
from modelbuild.targets.barracuda.model import Release
from modelbuild.targets.barracuda.rewrites import cumulative_sum_by_shifts

_LOSE_NAN = frozenset({"Min", "Max", "Clip", "HardSigmoid", "Softplus", "Sign"})
_LOSE_INFINITY = frozenset({"MaxPool", "ReduceMin", "ReduceMax"})
_REWRITTEN_TO_GUARDED = frozenset({"ArgMax", "ArgMin", "PRelu", "Softplus"})  # to ReduceMax, ReduceMin or Relu
_MAYBE_NAN = Risk.NAN | Risk.FROM_INPUT
_NOT_FINITE = _MAYBE_NAN | Risk.INFINITY
_LARGEST_DOUBLED = float(np.finfo(np.float32).max) / 2  # Relu adds x to |x|
_DEEPEST_PRODUCT = 2**15  # VGG's first dense layer, of 25,088, stays whole
_PART_DEPTH = 2**13
_SMALLEST_SLOPE = 1e-3  # LeakyRelu holds (1 + slope) / 2, which rounds a smaller one by more than 1e-4


def long_sums(node: Node) -> Action:
    """Splits the sums that would drift. The Normalization layer adds in float64, and so needs no stages."""
    if node.op_type in ("Gemm", "MatMul"):
        return _product_in_parts if node.operands[0].dims[-1] > _DEEPEST_PRODUCT else None
    return None if node.op_type == "InstanceNormalization" else sums.long_sums(node)


def guarded(graph: Graph, release: Release, rules: LegalizationRules, *, runtime: str) -> Graph:
    """Keeps integers exact, and guards each node that an unusual value can reach.

    It comes before `rules` lower the graph, since the analysis would take the inner steps of many rewrites for risks.
    """
    expand(graph, "ScatterElements", runtime=runtime)
    keep_non_finite(exact_integers(graph, runtime="Barracuda"), runtime=runtime, lose_nan=_LOSE_NAN)
    early = {node: rules.action(node, runtime) for node in graph if node.op_type in _REWRITTEN_TO_GUARDED}
    keep_non_finite(lower_nodes(graph, early, runtime=runtime), runtime=runtime, lose_infinity=_LOSE_INFINITY)
    risks = Risks(graph)
    return lower_nodes(graph, {node: _action(node, risks, release) for node in graph}, runtime=runtime)


def _action(node: Node, risks: Risks, release: Release) -> Action:
    op, x = node.op_type, node.operands[0]
    if op == "Relu" and _is_extreme(x, risks):
        return _relu_by_selu
    if op == "LeakyRelu" and (_is_extreme(x, risks) or abs(node.attrs["alpha"]) < _SMALLEST_SLOPE):
        return activations.leaky_relu_by_max
    if op == "CumSum" and risks[x] & _NOT_FINITE:
        return cumulative_sum_by_shifts
    if op == "Where" and release is Release.V1 and any(risks[branch] & _MAYBE_NAN for branch in node.operands[1:]):
        return _selecting_nan
    return None


def _is_extreme(x: Value, risks: Risks) -> bool:
    return bool(risks[x] & _NOT_FINITE) or _LARGEST_DOUBLED < risks.intervals[x].high < math.inf


def _selecting_nan(g: Builder, condition: Value, *branches: Value) -> Value:
    # Barracuda 1.0 selects by Min and Max, which turn a NaN into infinity. A factor of 0 / 0 brings it back.
    is_number = g.Where(condition, *(g.Cast(g.Equal(x, x), to=np.float32) for x in branches))
    return g.Mul(g.again(condition, *branches), g.Div(is_number, is_number))


def _relu_by_selu(g: Builder, x: Value) -> Value:
    # Selu compares, so this one layer is exact for infinities, and unlike Max or Clip it passes NaN on.
    return g.Selu(x, alpha=0, gamma=1)


def _product_in_parts(g: Builder, x: Value, weight: Value, *bias: Value) -> Value:
    """Computes a Gemm, whose weight has a row for each output, or a MatMul, as the sum of shallower ones."""
    parts = []
    for start in range(0, x.dims[-1], _PART_DEPTH):
        span = start, start + _PART_DEPTH
        operands = decompositions.cut(g, x, -1, *span), decompositions.cut(g, weight, -1 if bias else -2, *span)
        parts.append(g.again(*operands, *(np.zeros(each.dims) if start else each for each in bias)))
    return reduce(g.Add, parts)
