"""Einstein summation, which ONNX and TensorFlow write alike, as transpositions around matrix products."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from modelbuild.base.errors import require
from modelbuild.graph import Builder, Value, decompositions
from modelbuild.graph.shapes import broadcast, shown

_UNNAMED = "0123456789"  # labels for the axes that an ellipsis stands for


class _Labelled(NamedTuple):
    """Represents an operand of Einsum, with a label for each axis."""

    value: Value
    labels: str

    def sizes(self, labels: Iterable[str]) -> tuple[int, ...]:
        return tuple(self.value.dims[self.labels.index(label)] for label in labels)

    def ordered(self, g: Builder, labels: str) -> Value:
        """Returns the operand with its axes in this order, summed along the others."""
        others = [axis for axis, label in enumerate(self.labels) if label not in labels]
        kept = [label for label in self.labels if label in labels]
        summed = decompositions.reduce(g, "ReduceSum", self.value, others, keepdims=False)
        return g.Transpose(summed, perm=[kept.index(label) for label in labels])


def einsum(g: Builder, first: Value, *others: Value, equation: str) -> Value:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = [_labelled(value, term) for value, term in zip((first, *others), left.split(","), strict=True)]
    terms.sort(key=lambda term: term.value.is_constant)  # a weight on the right makes a dense layer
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
    require(len(labels) == value.rank, f"{term!r} does not label the {value.rank} axes of {shown(value.dims)}")
    require(len(set(labels)) == len(labels), f"{term!r} takes a diagonal, which is not supported")
    return _Labelled(value, labels)


def _contracted(g: Builder, a: _Labelled, b: _Labelled, needed: str) -> _Labelled:
    """Computes the product of two operands as one batched MatMul."""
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
