"""Operators that work along axes. Every reduced axis stays, with size 1; a global pool is a reduction."""

from collections.abc import Sequence

from modelbuild.base.errors import require
from modelbuild.graph.shapes import normal_axes, normal_axis, shown, with_size
from modelbuild.graph.structure import Value
from modelbuild.graph.table import INT64, Signature, defines, gives

REDUCTIONS = ("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceProd")


@defines(*REDUCTIONS)
def reduction(x: Value, *, axes: Sequence[int]) -> Signature:
    axes = normal_axes(axes, x.rank)
    return gives(tuple(1 if axis in axes else size for axis, size in enumerate(x.dims)), x.element, axes=axes)


@defines("ArgMax", "ArgMin")
def extreme_index(x: Value, *, axis: int, select_last_index: bool = False) -> Signature:
    axis = normal_axis(axis, x.rank)
    return gives(with_size(x.dims, axis, 1), INT64, axis=axis, select_last_index=bool(select_last_index))


@defines("Softmax", "LogSoftmax")
def softmax(x: Value, *, axis: int) -> Signature:
    return gives(x.dims, x.element, axis=normal_axis(axis, x.rank))


@defines("CumSum")
def cumulative_sum(x: Value, *, axis: int, exclusive: bool = False, reverse: bool = False) -> Signature:
    return gives(x.dims, x.element, axis=normal_axis(axis, x.rank), exclusive=bool(exclusive), reverse=bool(reverse))


@defines("LayerNormalization")
def layer_normalization(x: Value, scale: Value, shift: Value, *, axis: int, epsilon: float) -> Signature:
    """Normalises the axes from `axis` on, whose shape `scale` and `shift` have."""
    axis = normal_axis(axis, x.rank)
    dims = x.dims[axis:]
    require(scale.dims == shift.dims == dims, lambda: f"{scale} and {shift} must both have the shape {shown(dims)}")
    return gives(x.dims, x.element, axis=axis, epsilon=float(epsilon))


@defines("Multinomial")
def multinomial(logits: Value, *, sample_size: int = 1, seed: int = 0) -> Signature:
    require(logits.rank == 2 and sample_size > 0, f"{sample_size} samples cannot be drawn from {shown(logits.dims)}")
    return gives((logits.dims[0], int(sample_size)), INT64, sample_size=int(sample_size), seed=int(seed))
