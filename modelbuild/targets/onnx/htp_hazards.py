"""Forms in a QDQ file that onnxruntime's CPU kernels run rightly, but that Qualcomm's HTP silently gets wrong."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.errors import Fault
from modelbuild.runtime.onnx_contents import tensor_info
from modelbuild.targets.onnx.runtime_limits import averages_rightly

# The coordinate_transformation_mode and nearest_mode that the HTP follows.
_NEAREST_FORMS = (("asymmetric", "floor"), ("half_pixel", "round_prefer_ceil"), ("align_corners", "round_prefer_ceil"))


def hazards(path: Path) -> list[Fault]:
    model = onnx.load(path, format="protobuf", load_external_data=False)
    tensors = _Tensors(model.graph)
    faults = []
    for node in model.graph.node:
        if find := _FINDERS.get(node.op_type):
            attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
            faults += [Fault(node.name, node.op_type, reason) for reason in find(node, tensors, **attributes)]
    return faults


class _Tensors:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._producers = {name: node for node in graph.node for name in node.output}
        self._quantizers = {node.input[0]: node for node in graph.node if node.op_type == "QuantizeLinear"}
        self._infos = {info.name: info for info in (*graph.input, *graph.value_info, *graph.output)}

    def shape(self, name: str) -> Shape:
        return tensor_info(self._infos[name]).shape if name in self._infos else ()

    def is_float(self, name: str) -> bool:
        return name in self._infos and tensor_info(self._infos[name]).dtype == "float32"

    def constant(self, name: str) -> Array | None:
        return numpy_helper.to_array(self._constants[name]) if name in self._constants else None

    def is_dequantized(self, name: str) -> bool:
        return name in self._producers and self._producers[name].op_type == "DequantizeLinear"

    def zero_point(self, name: str) -> Array | None:
        """Returns the zero point that a tensor is quantized with, if it is."""
        return self.constant(self._quantizers[name].input[-1]) if name in self._quantizers else None


def _softmax(node: onnx.NodeProto, tensors: _Tensors, **_: Any) -> Iterator[str]:
    if tensors.is_dequantized(node.input[0]) and (zero_point := tensors.zero_point(node.output[0])):
        yield f"the result's zero point is {zero_point}, and the HTP takes it for 0"


def _clip(node: onnx.NodeProto, tensors: _Tensors) -> Iterator[str]:
    if tensors.zero_point(node.output[0]) is not None and tensors.is_dequantized(node.input[0]):
        yield "the HTP merges a quantized Clip into its producer, and may lose the bounds"


def _resize(
    node: onnx.NodeProto,
    tensors: _Tensors,
    *,
    mode: bytes = b"nearest",
    coordinate_transformation_mode: bytes = b"half_pixel",
    nearest_mode: bytes = b"round_prefer_floor",
    exclude_outside: int = 0,
    **_: Any,
) -> Iterator[str]:
    form = coordinate_transformation_mode.decode(), nearest_mode.decode()
    if mode == b"nearest" and form not in _NEAREST_FORMS:
        yield f"the HTP picks other cells than {form[0]} with {form[1]} does"
    if exclude_outside:
        yield "the HTP ignores exclude_outside"
    scales = tensors.constant(node.input[2]) if len(node.input) > 2 else None
    if scales is not None and not np.allclose(scales * tensors.shape(node.input[0]), tensors.shape(node.output[0])):
        yield "the HTP ignores the scales, and uses the ratio of the sizes"


def _average_pool(
    node: onnx.NodeProto, tensors: _Tensors, *, kernel_shape: Shape, strides: Shape = (), pads: Shape = (), **_: Any
) -> Iterator[str]:
    sizes = tensors.shape(node.input[0])[2:]
    if sizes and not averages_rightly(sizes, kernel_shape, strides or (1,) * len(sizes), pads):
        yield f"the HTP may misplace pads={list(pads)}"


def _cumulative_sum(node: onnx.NodeProto, tensors: _Tensors, **_: Any) -> Iterator[str]:
    axis = tensors.constant(node.input[1])
    if axis is not None and axis.item() not in (-1, len(tensors.shape(node.input[0])) - 1):
        yield f"the axis is {axis.item()}, and the HTP sums rightly only along the last"


def _conv(node: onnx.NodeProto, tensors: _Tensors, *, output_padding: Shape = (), **_: Any) -> Iterator[str]:
    x, weight, bias = (*node.input, "")[:3]
    if tensors.shape(weight) and tensors.is_dequantized(weight) and np.any(tensors.constant(bias)):
        yield "the HTP misreads a float bias beside weights that are computed"
    if node.op_type == "ConvTranspose" and len(tensors.shape(x)) == 5:
        yield "the HTP is wrong on volumes"
    if any(output_padding):
        yield "the HTP leaves the output_padding without its bias"


def _pad(node: onnx.NodeProto, tensors: _Tensors, *, mode: bytes = b"constant") -> Iterator[str]:
    if mode == b"constant" and tensors.is_float(node.output[0]):  # one of integers is refused
        yield "the HTP can leave part of the padding unset"


def _scatter(node: onnx.NodeProto, tensors: _Tensors, **_: Any) -> Iterator[str]:
    yield "the HTP neither rescales the updates nor takes negative indices"


_FINDERS: dict[str, Callable[..., Iterator[str]]] = {
    "AveragePool": _average_pool,
    "Clip": _clip,
    "Conv": _conv,
    "ConvTranspose": _conv,
    "CumSum": _cumulative_sum,
    "Pad": _pad,
    "Resize": _resize,
    "ScatterElements": _scatter,
    "ScatterND": _scatter,
    "Softmax": _softmax,
}
