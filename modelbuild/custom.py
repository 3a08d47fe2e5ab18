"""Readers for operators that modelbuild does not know, kept in your own repository.

    from modelbuild.custom import reads

    @reads("ScaledRelu")
    def scaled_relu(g, x, *, gain=1.0):
        return g.Mul(g.Relu(x), gain)

Name the file in a model's `readers` option.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

__all__ = ["OPSET", "Graph", "Tensor", "reads"]

OPSET = 20  # the ONNX opset that readers build in; it will never change

_Reader = TypeVar("_Reader", bound=Callable[..., Any])


class Tensor(Protocol):
    """Represents an input of the node, or a result of `Graph`."""

    @property
    def shape(self) -> tuple[int | None, ...]:
        """Gives the shape in the source's layout. A size that grows with a dynamic batch is None."""

    @property
    def dtype(self) -> "np.dtype[Any]":
        """Gives the element type. Floats are always float32."""

    @property
    def value(self) -> "NDArray[Any] | None":
        """Gives the content, if it is known at build time."""


class Graph(Protocol):
    """Builds with ONNX's operators: `g.Conv(x, weight, pads=[1, 1, 1, 1])`.

    An input is a `Tensor`, an array, a list, a number, or None for one that is left out. Keywords are attributes, but
    for `outputs=n`, which asks for a tuple of the first `n` results.
    """

    def __getattr__(self, operator: str) -> Callable[..., Any]: ...


def reads(*operators: str) -> Callable[[_Reader], _Reader]:
    """Makes a function the reader of these operators, in place of any that modelbuild has.

    It takes a `Graph`, the node's inputs and, as keyword-only parameters, its attributes; a node with an attribute that
    it does not name is refused. It returns a `Tensor`, or a sequence with one for each output.
    """
    if not operators or not all(isinstance(operator, str) for operator in operators):
        raise TypeError('reads takes the names of operators, as in @reads("MyOperator")')

    def mark(reader: _Reader) -> _Reader:
        vars(reader).setdefault("_operators_read", []).extend(operators)
        return reader

    return mark
