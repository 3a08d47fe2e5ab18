"""Exact rewrites for what only Barracuda lacks, above all its first release."""

import math
from typing import Any

import numpy as np

from modelbuild.base.arrays import Shape
from modelbuild.graph import Builder, Value, decompositions
from modelbuild.graph.near_zero import with_series
from modelbuild.graph.shapes import fixed_size, with_size


def index_by_comparing(g: Builder, x: Value, *, axis: int, select_last_index: bool) -> Value:
    """Computes ArgMax or ArgMin: of the cells that equal the extreme, it takes the one that scores highest."""
    size = fixed_size(x.dims, axis)
    (extreme,) = g.apply(g.replacing.op_type.replace("Arg", "Reduce"), x, axes=[axis])
    scores = np.arange(size)[:: 1 if select_last_index else -1].reshape(with_size((1,) * x.rank, axis, size))
    best = g.ReduceMax(g.Mul(g.Cast(g.Equal(x, extreme), to="int64"), scores), axes=[axis])
    return best if select_last_index else g.Sub(size - 1, best)


def matmul_by_dense(g: Builder, a: Value, b: Value) -> Value:
    """Computes a product in which either operand is one constant matrix."""

    def transposed(x: Value) -> Value:
        return decompositions.move_axis(g, x, -1, -2)

    if is_one_constant_matrix(b):
        product = decompositions.dense(g, a, transposed(g.Reshape(b, shape=b.dims[-2:])))
    else:
        product = transposed(decompositions.dense(g, transposed(b), g.Reshape(a, shape=a.dims[-2:])))
    return g.Reshape(product, shape=g.replacing.result.dims)


def is_one_constant_matrix(x: Value) -> bool:
    return x.is_constant and math.prod(x.dims[:-2]) == 1


def bias_to_add(g: Builder, x: Value, weight: Value, bias: Value, **_: Any) -> Value:
    """Computes a convolution whose bias is computed."""
    unbiased = g.again(x, weight, np.zeros(bias.dims))
    return g.Add(unbiased, g.Reshape(bias, shape=with_size((1,) * x.rank, 1, bias.size)))


def max_pads_to_edge(g: Builder, x: Value, *, pads: Shape, **_: Any) -> Value:
    """Builds a MaxPool with equal top and left pads. A repeated edge never changes a maximum."""
    shared = min(pads[:2])
    widened = g.Pad(x, pads=(0, 0, pads[0] - shared, pads[1] - shared, 0, 0, 0, 0), mode="edge")
    return g.again(widened, pads=(shared, shared, *pads[2:]))


def prelu_by_max(g: Builder, x: Value, slope: Value) -> Value:
    """Takes two passes in place of four, where no slope is above 1."""
    return g.Max(x, g.Mul(x, slope))


def cumulative_sum_by_shifts(g: Builder, x: Value, *, axis: int, exclusive: bool, reverse: bool) -> Value:
    """Adds copies shifted by 1, 2, 4 and so on. The usual triangular matrix is quadratic, and loses infinities."""
    size = fixed_size(x.dims, axis)

    def shifted(value: Value, count: int) -> Value:
        pads = [0] * 2 * x.rank
        pads[axis], pads[x.rank + axis] = (-count, count) if reverse else (count, -count)
        return decompositions.pad(g, value, pads)

    if exclusive and size == 1:
        return decompositions.broadcast_to(g, g.constant(0.0), x.dims)
    total = shifted(x, 1) if exclusive else x
    for power in range((size - 1).bit_length()):
        total = g.Add(total, shifted(total, 2**power))
    return total


def sinh_with_series(g: Builder, x: Value) -> Value:
    # The layer subtracts two exponentials, which loses the digits of a small result.
    return with_series(g, x, lambda t: g.Mul(g.Sub(g.Exp(t), g.Exp(g.Neg(t))), 0.5), [1, 0, 1 / 6])


def round_by_comparing(g: Builder, x: Value) -> Value:
    """Rounds to the nearest even number, then moves by 1 if x is over a half away. An infinity is not moved."""
    even = g.Mul(g.Floor(g.Add(g.Mul(x, 0.5), 0.5)), 2.0)
    away = g.Sub(x, even)
    return g.Sub(g.Add(even, g.Cast(g.Greater(away, 0.5), to=x.element)), g.Cast(g.Less(away, -0.5), to=x.element))
