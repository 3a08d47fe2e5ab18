"""Keeping LiteRT's kernels right on negative indices, large integers, infinities and NaN."""

from typing import Any

from modelbuild.graph import Builder, Graph, Value
from modelbuild.graph.intervals import Interval, Intervals
from modelbuild.lowering.integers import exact_integers
from modelbuild.lowering.legalization import expand, lower_nodes
from modelbuild.lowering.non_finite import keep_non_finite
from modelbuild.targets.litert.legalize import runtime_of
from modelbuild.targets.litert.spec import Options

_LOSE_NAN = frozenset({"Min", "Max", "Relu", "Clip", "HardSigmoid", "Softplus", "Sign", "Exp", "Atan"})
_FINITE_STARTS = frozenset({"MaxPool", "ReduceMin", "ReduceMax"})


def guarded(graph: Graph, options: Options) -> Graph:
    """Returns the graph with guards round the kernels that lose NaN or infinities, and exact integers on the GPU."""
    runtime = runtime_of(options)
    graph = expand(graph, "ScatterElements", runtime=runtime)
    if options.gpu:
        graph = exact_integers(graph, runtime=runtime)
    return keep_non_finite(
        graph, runtime=runtime, lose_nan=_LOSE_NAN, lose_infinity=_FINITE_STARTS if options.gpu else ()
    )


def with_indices_from_start(graph: Graph, options: Options) -> Graph:
    """Returns the graph with no index that counts from the end, since GATHER fails the run on one."""
    gathers = [node for node in graph if node.op_type == "Gather" and not node.operands[1].is_constant]
    if not gathers:
        return graph
    declared = graph.metadata.input_ranges
    known = Intervals(graph, {v: Interval(*declared[v.label]) for v in graph.feeds if v.label in declared})
    signed = [node for node in gathers if known[node.operands[1]].low < 0]
    return lower_nodes(graph, dict.fromkeys(signed, _from_start), runtime=runtime_of(options))


def _from_start(g: Builder, x: Value, indices: Value, *, axis: int, **_: Any) -> Value:
    wide = g.Cast(indices, to="int32") if indices.element.itemsize < 4 else indices
    return g.again(x, g.Where(g.Less(wide, 0), g.Add(wide, x.dims[axis]), wide))
