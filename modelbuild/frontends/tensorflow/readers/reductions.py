"""Operators that work along axes."""

from modelbuild.frontends.tensorflow.readers.table import integer, reads, vector
from modelbuild.graph import Builder, Value, core_type, decompositions
from modelbuild.graph.shapes import fixed_size, normal_axis, with_size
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


@reads("Cumsum")
def cumulative_sum(g: Builder, x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
    return g.CumSum(x, axis=integer(axis), exclusive=exclusive, reverse=reverse)


@reads("Cumprod")
def cumulative_product(g: Builder, x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
    """Multiplies by copies that are shifted by 1, 2, 4 and so on."""
    along = normal_axis(integer(axis), x.rank)
    size = fixed_size(x.dims, along)

    def shifted(tensor: Value, distance: int) -> Value:
        before = with_size((0,) * x.rank, along, -distance if reverse else distance)
        return decompositions.pad(g, tensor, [*before, *(-amount for amount in before)], value=1.0)

    product = shifted(x, 1) if exclusive else x
    for doubling in range((size - 1).bit_length()):
        product = g.Mul(product, shifted(product, 2**doubling))
    return product


@reads("L2Loss")
def half_sum_of_squares(g: Builder, x: Value) -> Value:
    return g.Mul(decompositions.reduce(g, "ReduceSum", g.Mul(x, x), range(x.rank), keepdims=False), 0.5)


@reads("EuclideanNorm")
def euclidean_norm(g: Builder, x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    return g.Sqrt(decompositions.reduce(g, "ReduceSum", g.Mul(x, x), vector(axes), keepdims=keep_dims))


@reads("Softmax", "LogSoftmax")
def softmax(g: Builder, logits: Value, *, op: str) -> Value:
    return g.apply(op, logits, axis=-1)[0]
