"""The table of ONNX readers, and what several of them need."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from modelbuild.base.arrays import Shape
from modelbuild.base.errors import require
from modelbuild.frontends.onnx.tensors import type_name
from modelbuild.frontends.table import Readers
from modelbuild.graph import Value
from modelbuild.graph.shapes import integers, shown

Ints: TypeAlias = Sequence[int] | None
SubgraphCall: TypeAlias = Callable[..., list[Value]]

# stash_type asks for at least float32 in a computation, and every real number here is float32.
reads = Readers(on_request=["opset", "output_count", "stash_type"])


def ints(operand: Value | None, attribute: Ints = None) -> Shape | None:
    """A list that newer opsets give as an input, and older ones as an attribute."""
    if operand is not None:
        return integers(operand.array.ravel())
    return None if attribute is None else integers(attribute)


def number(operand: Value) -> Any:
    """The one element of a constant."""
    require(operand.size == 1, lambda: f"a parameter has shape {shown(operand.dims)}, expected one number")
    return operand.array.item()


def element_for(code: int) -> np.dtype[Any]:
    """The core graph's type for one of ONNX's."""
    name = type_name(code)
    if name in ("float32", "float64", "float16", "bfloat16"):
        return np.dtype(np.float32)
    require(name.removeprefix("u") in ("bool", "int8", "int16", "int32", "int64"), f"the type {name} is not supported")
    return np.dtype(name)
