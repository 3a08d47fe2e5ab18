"""Matrix products."""

import math
from collections import Counter

from modelbuild.frontends.tensorflow.readers.operands import transposed
from modelbuild.frontends.tensorflow.readers.table import reads
from modelbuild.graph import Builder, Value, idioms
from modelbuild.graph.shapes import require, shown

_ELLIPSIS_LABELS = "0123456789"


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


@reads("Einsum")
def einsum(g: Builder, *operands: Value, equation: str) -> Value:
    """One or two operands, as transpositions around one matrix product."""
    terms, wanted = _labels(equation, operands)
    if len(operands) == 1:
        return _arranged(g, operands[0], terms[0], wanted)
    (a, left), (b, right) = sorted(zip(operands, terms, strict=True), key=lambda pair: pair[0].is_constant)
    shared = [label for label in wanted if label in left and label in right]
    summed = [label for label in left if label in right and label not in wanted]
    rows = [label for label in left if label in wanted and label not in right]
    columns = [label for label in right if label in wanted and label not in left]
    a, b = _arranged(g, a, left, shared + rows + summed), _arranged(g, b, right, shared + summed + columns)
    row_dims, column_dims = a.dims[len(shared) :][: len(rows)], b.dims[len(shared + summed) :]
    depth = math.prod(a.dims[len(shared + rows) :])
    a = g.Reshape(a, shape=(*a.dims[: len(shared)], math.prod(row_dims), depth))
    b = g.Reshape(b, shape=(*b.dims[: len(shared)], depth, math.prod(column_dims)))
    product = batch_matmul(g, a, b)
    product = g.Reshape(product, shape=(*product.dims[:-2], *row_dims, *column_dims))
    return _arranged(g, product, shared + rows + columns, wanted)


def _labels(equation: str, operands: tuple[Value, ...]) -> tuple[list[list[str]], list[str]]:
    """A label for each axis of each operand, and of the result."""
    sources, arrow, result = equation.replace(" ", "").partition("->")
    spellings = sources.split(",")
    require(arrow and len(spellings) == len(operands) <= 2, f"equation={equation!r} does not fit its operands")
    terms, widest = [], ""
    for spelling, operand in zip(spellings, operands, strict=True):
        unnamed = _ELLIPSIS_LABELS[: operand.rank - len(spelling.replace("...", ""))][::-1] * ("..." in spelling)
        terms.append(list(spelling.replace("...", unnamed)))
        widest = max(widest, unnamed, key=len)
        require(len(terms[-1]) == operand.rank, f"equation={equation!r} does not fit {shown(operand.dims)}")
    wanted = list(result.replace("...", widest))
    is_repeated = any(count > 1 for labels in (*terms, wanted) for count in Counter(labels).values())
    require(not is_repeated, f"equation={equation!r} takes a diagonal, which is not supported")
    return terms, wanted


def _arranged(g: Builder, x: Value, labels: list[str], wanted: list[str]) -> Value:
    """`x` with its axes in the wanted order, summed over those that are not wanted."""
    x = idioms.reduce(g, "ReduceSum", x, [i for i, label in enumerate(labels) if label not in wanted], keepdims=False)
    kept = [label for label in labels if label in wanted]
    return g.Transpose(x, perm=[kept.index(label) for label in wanted])
