"""Matrix products."""

from modelbuild.frontends.einsum import einsum
from modelbuild.frontends.tensorflow.readers.operands import transposed
from modelbuild.frontends.tensorflow.readers.table import reads
from modelbuild.graph import Builder, Value, idioms


@reads("MatMul")
def matmul(g: Builder, a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    return batch_matmul(g, a, b, adj_x=transpose_a, adj_y=transpose_b)


@reads("BatchMatMul", "BatchMatMulV2")
def batch_matmul(g: Builder, a: Value, b: Value, *, adj_x: bool = False, adj_y: bool = False) -> Value:
    a = _swapped(g, a) if adj_x else a
    if b.is_constant and b.is_float and b.rank == 2:
        return idioms.dense(g, a, b if adj_y else _swapped(g, b))
    return g.MatMul(a, _swapped(g, b) if adj_y else b)


def _swapped(g: Builder, matrices: Value) -> Value:
    return transposed(g, matrices, [*range(matrices.rank - 2), matrices.rank - 1, matrices.rank - 2])


reads("Einsum")(einsum)
