"""Operators that work along axes."""

from modelbuild.base.errors import require
from modelbuild.frontends.tensorflow.readers.table import integer, reads, vector
from modelbuild.graph import Builder, Value, core_type, decompositions
from modelbuild.graph.table import BOOL

_REDUCTIONS = {
    "All": "ReduceMin",
    "Any": "ReduceMax",
    "Max": "ReduceMax",
    "Mean": "ReduceMean",
    "Min": "ReduceMin",
    "Prod": "ReduceProd",
    "Sum": "ReduceSum",
}


@reads(*_REDUCTIONS)
def reduction(g: Builder, x: Value, axes: Value, *, op: str, keep_dims: bool = False) -> Value:
    numbers = g.Cast(x, to="float32") if x.element == BOOL else x
    return g.Cast(decompositions.reduce(g, _REDUCTIONS[op], numbers, vector(axes), keepdims=keep_dims), to=x.element)


@reads("ArgMax", "ArgMin")
def extreme_index(g: Builder, x: Value, axis: Value, *, op: str, output_type: str = "int64") -> Value:
    (index,) = g.apply(op, x, axis=integer(axis))
    return g.Cast(decompositions.squeeze(g, index, [integer(axis)]), to=core_type(output_type))


@reads("TopKV2")
def top_k(g: Builder, x: Value, k: Value, *, sorted: bool = True, index_type: str = "int32") -> tuple[Value, Value]:
    require(integer(k) == 1, f"only k=1 is supported, not {integer(k)}")
    return g.ReduceMax(x, axes=[-1]), g.Cast(g.ArgMax(x, axis=-1), to=core_type(index_type))


@reads("Cumsum")
def cumulative_sum(g: Builder, x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
    return g.CumSum(x, axis=integer(axis), exclusive=exclusive, reverse=reverse)


@reads("Softmax", "LogSoftmax")
def softmax(g: Builder, logits: Value, *, op: str) -> Value:
    return g.apply(op, logits, axis=-1)[0]
