"""Keeping LiteRT's kernels right on negative indices and bases, large numbers, infinities and NaN."""

import math
from typing import Any

import numpy as np

from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.graph.intervals import Interval, Intervals
from modelbuild.lowering.integers import exact_integers
from modelbuild.lowering.legalization import Action, expand, lower_nodes, standard_rewrite
from modelbuild.lowering.non_finite import Risk, Risks, keep_non_finite
from modelbuild.lowering.quantization_config import WEIGHTED
from modelbuild.targets.litert.legalize import runtime_of
from modelbuild.targets.litert.rewrites import is_simple_power
from modelbuild.targets.litert.spec import Options

_LOSE_NAN = frozenset({"Min", "Max", "Relu", "Clip", "HardSigmoid", "Softplus", "Sign", "Exp", "Atan"})
_FINITE_STARTS_ON_GPU = frozenset({"MaxPool", "ReduceMin", "ReduceMax"})
_HUGE = 1e20  # XNNPACK's LOGISTIC gives NaN from 5e26 on
_SATURATED = 128  # where a sigmoid is 0 or 1
_ENDS_MASKS = WEIGHTED | {"Softmax", "Sigmoid", "Tanh", "FakeQuantize", "LSTM", "GRU"}


def guarded(graph: Graph, options: Options) -> Graph:
    """Returns the graph with guards round the kernels that get unusual numbers wrong."""
    runtime = runtime_of(options)
    graph = expand(graph, "ScatterElements", runtime=runtime)
    if options.gpu:
        risks = Risks(graph := exact_integers(graph, runtime=runtime))
        graph = lower_nodes(graph, {node: _on_gpu(node, risks) for node in graph}, runtime=runtime)
    graph = lower_nodes(graph, dict.fromkeys(_sigmoids_of_masks(graph), _saturating), runtime=runtime)
    finite_starts = _FINITE_STARTS_ON_GPU if options.gpu else ()
    return keep_non_finite(graph, runtime=runtime, lose_nan=_LOSE_NAN, lose_infinity=finite_starts)


def _sigmoids_of_masks(graph: Graph) -> list[Node]:
    """Returns the sigmoids that a huge constant or an exponential reaches, with no layer between."""

    def is_huge(value: Value) -> bool:
        if not value.is_constant:
            return value in huge
        return value.is_float and bool((np.isfinite(value.array) & (np.abs(value.array) > _HUGE)).any())

    huge: set[Value] = set()
    for node in graph:
        if node.op_type == "Exp" or (node.op_type not in _ENDS_MASKS and any(map(is_huge, node.operands))):
            huge.update(node.results)
    return [node for node in graph if node.op_type in ("Sigmoid", "Swish") and node.operands[0] in huge]


def _saturating(g: Builder, x: Value) -> Value:
    gate = g.Sigmoid(g.Clip(x, low=-_SATURATED, high=_SATURATED))
    return gate if g.replacing.op_type == "Sigmoid" else g.Mul(x, gate)


def _on_gpu(node: Node, risks: Risks) -> Action:
    x = node.operands[0]
    if node.op_type == "Softmax" and risks[x] & (Risk.INFINITY | Risk.FROM_INPUT):
        return standard_rewrite("Softmax")  # the kernel gives NaN for some rows that are only partly masked
    if node.op_type == "Pow" and risks.intervals[x].low <= 0 and not is_simple_power(*node.operands):
        power = node.operands[1]
        return None if power.is_constant and (power.array % 1).all() else _power_of_any_sign
    earlier = x.made_by("Cast")  # a float that passes through int64 to lose its fraction may be too large for int32
    truncates = earlier and earlier.operands[0].is_float and x.element.itemsize == 8
    return _towards_zero if node.op_type == "Cast" and node.result.is_float and truncates else None


def _power_of_any_sign(g: Builder, *operands: Value) -> Value:
    """A shader computes a power from the logarithm of its base."""
    x, power = (g.Cast(value, to=np.float32) for value in operands)
    halves = g.Mul(power, 0.5)
    fraction = g.Sub(halves, g.Floor(halves))
    sign = g.Where(g.Equal(fraction, 0), 1.0, g.Where(g.Equal(fraction, 0.5), g.constant(-1.0), math.nan))
    y = g.Where(g.Equal(power, 0), 1.0, g.Mul(g.Pow(g.Abs(x), power), g.Where(g.Less(x, 0), sign, 1.0)))
    return y if operands[0].is_float else g.Cast(g.Round(y), to=operands[0].element)


def _towards_zero(g: Builder, whole: Value, **_: Any) -> Value:
    assert whole.producer is not None
    (x,) = whole.producer.operands
    return g.Where(g.Less(x, 0), g.Ceil(x), g.Floor(x))


def with_indices_from_start(graph: Graph, options: Options) -> Graph:
    """Returns the graph with no index that counts from the end, since GATHER fails the run on one."""
    gathers = [node for node in graph if node.op_type == "Gather" and not node.operands[1].is_constant]
    if not gathers:
        return graph
    declared = graph.metadata.input_ranges
    known = Intervals(graph, {v: Interval(*declared[v.label]) for v in graph.feeds if v.label in declared})
    signed = [node for node in gathers if known[node.operands[1]].low < 0]
    return lower_nodes(graph, dict.fromkeys(signed, _from_start), runtime=runtime_of(options))


def _from_start(g: Builder, x: Value, indices: Value, *, axis: int) -> Value:
    wide = g.Cast(indices, to="int32") if indices.element.itemsize < 4 else indices
    return g.again(x, g.Where(g.Less(wide, 0), g.Add(wide, x.dims[axis]), wide))
