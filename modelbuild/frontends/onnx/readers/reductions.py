"""Operators that work along axes."""

from collections.abc import Callable, Sequence

from modelbuild.frontends.onnx.readers.table import ints, number, reads
from modelbuild.graph import Builder, Value, decompositions
from modelbuild.graph.operators.reductions import REDUCTIONS
from modelbuild.graph.shapes import Ints


def _log_sum_exp(g: Builder, x: Value, axes: Sequence[int]) -> Value:
    top = g.Clip(g.ReduceMax(x, axes=axes), low=-3e38, high=3e38)  # infinity less itself would be NaN
    return g.Add(g.Log(g.ReduceSum(g.Exp(g.Sub(x, top)), axes=axes)), top)


_DERIVED: dict[str, Callable[[Builder, Value, Sequence[int]], Value]] = {
    "ReduceL1": lambda g, x, axes: g.ReduceSum(g.Abs(x), axes=axes),
    "ReduceL2": lambda g, x, axes: g.Sqrt(g.ReduceSum(g.Mul(x, x), axes=axes)),
    "ReduceLogSum": lambda g, x, axes: g.Log(g.ReduceSum(x, axes=axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceSumSquare": lambda g, x, axes: g.ReduceSum(g.Mul(x, x), axes=axes),
}


@reads(*REDUCTIONS, *_DERIVED)
def reduction(
    g: Builder,
    x: Value,
    listed: Value | None = None,
    *,
    axes: Ints = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
    op: str,
) -> Value:
    axes = ints(listed, axes) or (() if noop_with_empty_axes else range(x.rank))
    reduced = _DERIVED[op](g, x, axes) if op in _DERIVED else g.apply(op, x, axes=axes)[0]
    return reduced if keepdims else decompositions.squeeze(g, reduced, axes)


@reads("ArgMax", "ArgMin")
def extreme_index(
    g: Builder, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0, op: str
) -> Value:
    (index,) = g.apply(op, x, axis=axis, select_last_index=select_last_index)
    return index if keepdims else decompositions.squeeze(g, index, [axis])


@reads("CumSum")
def cumulative_sum(g: Builder, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return g.CumSum(x, axis=number(axis), exclusive=exclusive, reverse=reverse)
