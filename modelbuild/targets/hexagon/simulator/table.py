"""The table of simulated operators, and how values on edges become a function's keyword arguments and back."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.errors import ModelError, require
from modelbuild.base.op_table import OpTable
from modelbuild.targets.hexagon import nnlib
from modelbuild.targets.hexagon.nnlib import NnlibPadding, Range
from modelbuild.targets.hexagon.simulator.nodes import NnlibNode, NodeInput
from modelbuild.targets.hexagon.simulator.quantized import Quantized

KernelResult: TypeAlias = Quantized | Range | Array | list[Quantized]  # the tensors of a list share one range
_Function = TypeVar("_Function", bound=Callable[..., KernelResult])


# Each function comes with the names of its quantized operands that are int32, and not uint8.
_KERNELS: OpTable[str, tuple[Callable[..., KernelResult], Sequence[str]]] = OpTable()


def simulates(*operators: str, int32: Sequence[str] = ()) -> Callable[[_Function], _Function]:
    """Registers a function of the node and, by keyword, the operands that `nnlib.forms` names."""
    return _KERNELS.register(*operators, entry=lambda function: (function, int32))


def slots(node: NnlibNode) -> Sequence[nnlib.InputSlot]:
    require(node.type in _KERNELS, "nnlib has no such operator, or modelbuild does not simulate it")
    items = len(node.inputs) - 1 if node.type == "Concat_f" else len(node.inputs) // 3
    for form in (forms := nnlib.forms(node.type, items=items)):
        if len(form) == len(node.inputs):
            return form
    raise ModelError(f"there are {len(node.inputs)} inputs, expected {' or '.join(str(len(form)) for form in forms)}")


def evaluate(node: NnlibNode, values: Mapping[NodeInput, Array]) -> KernelResult:
    parts: dict[tuple[str, int | None], dict[str, Array]] = {}
    for slot, edge in zip(slots(node), node.inputs, strict=True):
        parts.setdefault((slot.operand, slot.item), {})[slot.part] = values[edge]
    kernel, int32 = _KERNELS[node.type]
    operands: dict[str, Any] = {}
    for (name, item), found in parts.items():
        operand = _operand(name, found, np.dtype(np.int32 if name in int32 else np.uint8))
        operands[name] = operand if item is None else [*operands.get(name, ()), operand]
    return kernel(node, **operands)


def ports(result: KernelResult) -> list[Array]:
    """Returns what each output port carries."""
    if isinstance(result, Quantized):
        return [result.values, *ports(result.range)]
    if isinstance(result, Range):
        return [np.array(end, np.float32, ndmin=4) for end in result]
    if isinstance(result, list):
        return [*(part.values for part in result), *ports(result[0].range)]
    return [result]


def _operand(name: str, parts: Mapping[str, Array], dtype: np.dtype[np.generic]) -> KernelResult:
    if "min" not in parts:
        return parts[""]
    ends = Range(number(parts["min"]), number(parts["max"]))
    if "" not in parts:
        return ends
    if parts[""].dtype != dtype:
        raise ModelError(f"the input {name} is {parts[''].dtype}, and nnlib would read the bytes as {dtype}")
    return Quantized(parts[""], ends)


def floats(array: Array) -> Array:
    require(array.dtype == np.float32, lambda: f"an input that must be float32 is {array.dtype}")
    return array.ravel().astype(np.float64)


def number(array: Array) -> float:
    return float(floats(array).item())


def integers(array: Array) -> Shape:
    require(array.dtype == np.int32, lambda: f"an input that must hold int32 values is {array.dtype}")
    return tuple(array.ravel().tolist())


def integer(array: Array) -> int:
    (value,) = integers(array)
    return value


def height_and_width(shape_only: Array) -> Shape:
    """Returns a stride or a window, which is the shape of its constant and not its content."""
    batch, height, width, depth = shape_only.shape
    if (batch, depth) != (1, 1):
        raise ModelError(f"a stride or window is a constant of shape [1, h, w, 1], not {list(shape_only.shape)}")
    return (height, width)


def window_pads(node: NnlibNode, image: Shape, kernel: Sequence[int], strides: Sequence[int]) -> Shape:
    if node.padding in (NnlibPadding.MIRROR_REFLECT, NnlibPadding.MIRROR_SYMMETRIC):
        raise ModelError("mirrored padding is for MirrorPad_8 alone")
    return NnlibPadding(node.padding).pads(image[1:3], kernel, strides)
