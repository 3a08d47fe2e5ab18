"""Matrix products."""

import numpy as np

from modelbuild.frontends.einsum import einsum
from modelbuild.frontends.tensorflow.readers.table import reads
from modelbuild.graph import Builder, Value, core_type, decompositions


@reads("MatMul")
def matmul(g: Builder, a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    return batch_matmul(g, a, b, adj_x=transpose_a, adj_y=transpose_b)


@reads("BatchMatMul", "BatchMatMulV2")
def batch_matmul(g: Builder, a: Value, b: Value, *, adj_x: bool = False, adj_y: bool = False) -> Value:
    a = _swapped(g, a) if adj_x else a
    if b.is_constant and b.is_float and b.rank == 2:
        return decompositions.dense(g, a, b if adj_y else _swapped(g, b))
    return g.MatMul(a, _swapped(g, b) if adj_y else b)


@reads("BatchMatMulV3")
def mixed_matmul(g: Builder, a: Value, b: Value, *, Tout: str, adj_x: bool = False, adj_y: bool = False) -> Value:
    """Multiplies in float32, as ONNX's MatMulInteger is read. Keras' int8 layers ask for int8 by int8 into int32."""
    product = batch_matmul(g, g.Cast(a, to=np.float32), g.Cast(b, to=np.float32), adj_x=adj_x, adj_y=adj_y)
    return g.Cast(product, to=core_type(Tout))


def _swapped(g: Builder, matrices: Value) -> Value:
    return g.Transpose(matrices, perm=[*range(matrices.rank - 2), matrices.rank - 1, matrices.rank - 2])


reads("Einsum")(einsum)
