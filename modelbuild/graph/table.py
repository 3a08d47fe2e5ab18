"""The table of core operators.

An operator is defined by one function. Its parameters are the operands and, by keyword, the attributes. It refuses
what is malformed, and returns the results' types with the attributes in canonical form.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from modelbuild.base.arrays import Shape
from modelbuild.base.errors import require
from modelbuild.base.frozen import frozen
from modelbuild.base.op_table import F, OpTable

FLOAT = np.dtype(np.float32)
BOOL = np.dtype(np.bool_)
INT64 = np.dtype(np.int64)


class OperatorKind(Enum):
    """Describes how an operator relates to the order of its operands' axes."""

    ELEMENTWISE = auto()  # operands broadcast, and any order will do
    SPATIAL = auto()  # the first operand and the result are images; the others are weights
    OTHER = auto()


class Signature(NamedTuple):
    results: Sequence[tuple[Shape, np.dtype[Any]]]
    attrs: Mapping[str, Any]


def gives(dims: Shape, element: np.dtype[Any], /, **attrs: Any) -> Signature:
    """Returns the signature of a node with one result."""
    return Signature([(dims, element)], attrs)


@frozen
class Operator:
    signature: Callable[..., Signature]
    kind: OperatorKind = OperatorKind.OTHER
    body: Callable[..., Any] | None = None  # a composite's meaning, in other core operators


OPERATORS: OpTable[str, Operator] = OpTable()
# Each takes a builder, the operands and the attributes, and returns a simpler form of the node or None.
CANONICALIZERS: OpTable[str, Callable[..., Any]] = OpTable()
COMMUTATIVE = frozenset({"Add", "And", "Equal", "Max", "Min", "Mul", "Or", "Xor"})
RANDOM = frozenset({"Multinomial", "RandomNormalLike", "RandomUniformLike"})


def defines(*ops: str, kind: OperatorKind = OperatorKind.OTHER) -> Callable[[F], F]:
    return OPERATORS.register(*ops, entry=lambda signature: Operator(signature, kind))


def core_type(name: str) -> np.dtype[Any]:
    """Returns the element type that stands for a source's type, as NumPy names it. Every float becomes float32."""
    if re.fullmatch(r"b?float(16|32|64)", name):
        return FLOAT
    require(re.fullmatch(r"bool|u?int(8|16|32|64)", name), f"tensors of type {name} are not supported")
    return np.dtype(name)
