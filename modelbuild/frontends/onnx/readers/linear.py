"""Matrix products."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from modelbuild.frontends.onnx.readers.table import reads
from modelbuild.graph import Builder, Value, idioms
from modelbuild.graph.shapes import broadcast, require, shown

_UNNAMED = "0123456789"  # labels for the axes that an ellipsis stands for


@reads("MatMul")
def matmul(g: Builder, a: Value, b: Value) -> Value:
    return idioms.matmul(g, a, b)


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
    x = idioms.move_axis(g, a, -1, -2) if transA and a.rank > 1 else a
    weight = _scaled(g, b if transB else g.Transpose(b, perm=(1, 0)), alpha)
    if c is None or not beta:
        return idioms.dense(g, x, weight)
    bias = _scaled(g, c, beta)
    if math.prod(bias.dims[:-1]) != 1:
        return g.Add(idioms.dense(g, x, weight), bias)
    return idioms.dense(g, x, weight, idioms.broadcast_to(g, g.Reshape(bias, shape=[bias.size]), weight.dims[:1]))


def _scaled(g: Builder, x: Value, factor: float) -> Value:
    return x if factor == 1 else g.Mul(x, factor)


class _Labelled(NamedTuple):
    """An operand of Einsum, with a label for each axis."""

    value: Value
    labels: str

    def sizes(self, labels: Iterable[str]) -> tuple[int, ...]:
        return tuple(self.value.dims[self.labels.index(label)] for label in labels)

    def ordered(self, g: Builder, labels: str) -> Value:
        """With its axes in this order, and summed along the others."""
        others = [axis for axis, label in enumerate(self.labels) if label not in labels]
        kept = [label for label in self.labels if label in labels]
        summed = idioms.reduce(g, "ReduceSum", self.value, others, keepdims=False)
        return g.Transpose(summed, perm=[kept.index(label) for label in labels])


@reads("Einsum")
def einsum(g: Builder, first: Value, *others: Value, equation: str) -> Value:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = [_labelled(value, term) for value, term in zip((first, *others), left.split(","), strict=True)]
    unnamed = "".join(label for label in _UNNAMED if any(label in term.labels for term in terms))
    implied = unnamed + "".join(sorted(label for label in left if label.isalpha() and left.count(label) == 1))
    wanted = right.replace("...", unnamed) if arrow else implied
    product = terms[0]
    for index, term in enumerate(terms[1:], 2):
        product = _contracted(g, product, term, wanted + "".join(later.labels for later in terms[index:]))
    return product.ordered(g, wanted)


def _labelled(value: Value, term: str) -> _Labelled:
    hidden = value.rank - len(term.replace("...", ""))
    labels = term.replace("...", _UNNAMED[len(_UNNAMED) - hidden :])
    require(len(labels) == value.rank, f"{term!r} does not fit {shown(value.dims)}")
    require(len(set(labels)) == len(labels), f"{term!r} takes a diagonal, which is not supported")
    return _Labelled(value, labels)


def _contracted(g: Builder, a: _Labelled, b: _Labelled, needed: str) -> _Labelled:
    """The product of two operands as one batched MatMul."""
    shared = "".join(label for label in a.labels if label in b.labels and label in needed)
    summed = "".join(label for label in a.labels if label in b.labels and label not in needed)
    rows = "".join(label for label in a.labels if label not in b.labels and label in needed)
    columns = "".join(label for label in b.labels if label not in a.labels and label in needed)

    def matrices(operand: _Labelled, down: str, across: str) -> Value:
        dims = (*operand.sizes(shared), math.prod(operand.sizes(down)), math.prod(operand.sizes(across)))
        return g.Reshape(operand.ordered(g, shared + down + across), shape=dims)

    product = g.MatMul(matrices(a, rows, summed), matrices(b, summed, columns))
    dims = (*broadcast(a.sizes(shared), b.sizes(shared)), *a.sizes(rows), *b.sizes(columns))
    return _Labelled(g.Reshape(product, shape=dims), shared + rows + columns)
