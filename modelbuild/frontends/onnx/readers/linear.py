"""Matrix products and determinants."""

import math
from functools import reduce

import numpy as np

from modelbuild.base.errors import require
from modelbuild.frontends.einsum import einsum
from modelbuild.frontends.onnx.readers.table import reads
from modelbuild.graph import Builder, Value, decompositions
from modelbuild.graph.decompositions import check_iterations, cut, squeeze
from modelbuild.graph.shapes import fixed_size, shown

reads("Einsum")(einsum)
reads("MatMul")(decompositions.matmul)


@reads("Gemm")
def gemm(
    g: Builder,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    x = decompositions.move_axis(g, a, -1, -2) if transA and a.rank > 1 else a
    weight = scaled(g, b if transB else g.Transpose(b, perm=(1, 0)), alpha)
    if c is None or not beta:
        return decompositions.dense(g, x, weight)
    bias = scaled(g, c, beta)
    if math.prod(bias.dims[:-1]) != 1:
        return g.Add(decompositions.dense(g, x, weight), bias)
    row = decompositions.broadcast_to(g, g.Reshape(bias, shape=[bias.size]), weight.dims[:1])
    return decompositions.dense(g, x, weight, row)


def scaled(g: Builder, x: Value, factor: float) -> Value:
    return x if factor == 1 else g.Mul(x, factor)


@reads("Det")
def determinant(g: Builder, x: Value) -> Value:
    """Multiplies the pivots of a Gaussian elimination, in which the row that starts largest is swapped to the top."""
    size = fixed_size(x.dims, -1)
    require(x.dims[-2:] == (size, size), f"the input has shape {shown(x.dims)}, expected square matrices")
    check_iterations(size)
    pivots = []
    for rows in range(size, 1, -1):
        best = g.ArgMax(g.Abs(cut(g, x, -1, 0, 1)), axis=-2)
        is_best = g.Equal(best, np.arange(rows)[:, None])
        top = g.ReduceSum(g.Where(is_best, x, 0.0), axes=[-2])
        rest, pivot = cut(g, g.Where(is_best, cut(g, x, -2, 0, 1), x), -2, 1, rows), cut(g, top, -1, 0, 1)
        pivots.append(g.Where(g.Equal(best, 0), pivot, g.Neg(pivot)))
        shares = g.Div(cut(g, rest, -1, 0, 1), g.Where(g.Equal(pivot, 0.0), 1.0, pivot))
        x = g.Sub(cut(g, rest, -1, 1, rows), g.Mul(shares, cut(g, top, -1, 1, rows)))
    return squeeze(g, reduce(g.Mul, pivots, x), [-2, -1])
