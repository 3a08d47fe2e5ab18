"""Matrix products."""

import math

from modelbuild.frontends.einsum import einsum
from modelbuild.frontends.onnx.readers.table import reads
from modelbuild.graph import Builder, Value, decompositions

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
    weight = _scaled(g, b if transB else g.Transpose(b, perm=(1, 0)), alpha)
    if c is None or not beta:
        return decompositions.dense(g, x, weight)
    bias = _scaled(g, c, beta)
    if math.prod(bias.dims[:-1]) != 1:
        return g.Add(decompositions.dense(g, x, weight), bias)
    row = decompositions.broadcast_to(g, g.Reshape(bias, shape=[bias.size]), weight.dims[:1])
    return decompositions.dense(g, x, weight, row)


def _scaled(g: Builder, x: Value, factor: float) -> Value:
    return x if factor == 1 else g.Mul(x, factor)
