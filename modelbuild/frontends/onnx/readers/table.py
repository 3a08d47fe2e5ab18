"""The table of ONNX readers, and what several of them need."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from modelbuild.base.arrays import Shape
from modelbuild.frontends.onnx.tensors import type_name
from modelbuild.frontends.table import Readers
from modelbuild.frontends.table import number as number
from modelbuild.graph import Value, core_type
from modelbuild.graph.shapes import Ints, integers

SubgraphCall: TypeAlias = Callable[..., list[Value]]

ORT = "com.microsoft."  # the prefix of onnxruntime's own operators

# stash_type asks for at least float32 in a computation, and every float here is float32.
reads = Readers(on_request=["opset", "output_count", "stash_type"])


def ints(operand: Value | None, attribute: Ints = None) -> Shape | None:
    """Returns a list that newer opsets give as an input, and older ones as an attribute."""
    if operand is not None:
        return integers(operand.array.ravel())
    return None if attribute is None else integers(attribute)


def element_for(code: int) -> np.dtype[Any]:
    """Returns the core graph's type for one of ONNX's."""
    return core_type(type_name(code))
