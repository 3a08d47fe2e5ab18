"""Forms that onnxruntime runs rightly, but that Unity's Sentis refuses to import or silently misreads."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from modelbuild.base.errors import Fault
from modelbuild.targets.onnx.runtime_limits import SENTIS_MAX_RANK

_ABSENT = frozenset({"DequantizeLinear", "GRU", "If", "Loop", "MaxUnpool", "QuantizeLinear", "RNN", "Scan"})
_FLOAT_ONLY = frozenset({"DepthToSpace", "Gemm", "MatMul", "MaxPool", "ReduceMean", "Resize", "SpaceToDepth", "TopK"})
# The attributes that it ignores, each with the value that it takes instead.
_IGNORED: dict[str, dict[str, int | None]] = {
    "AveragePool": {"ceil_mode": 0, "count_include_pad": 0, "dilations": 1},
    "ConvTranspose": {"dilations": 1, "group": 1, "output_shape": None},
    "MaxPool": {"ceil_mode": 0, "dilations": 1},
}
_UNREADABLE_CONSTANTS = (TensorProto.INT16, TensorProto.UINT16, TensorProto.UINT32, TensorProto.UINT64)


def hazards(path: Path) -> list[Fault]:
    return find_hazards(onnx.load(path, format="protobuf", load_external_data=False))


def find_hazards(model: onnx.ModelProto) -> list[Fault]:
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    tensors = {info.name: info.type.tensor_type for info in (*graph.input, *graph.value_info, *graph.output)}
    return [
        Fault(node.name, node.op_type, reason)
        for node in graph.node
        for reason in (*_misread_attributes(node), *_misread_tensors(node, tensors, constants))
    ]


def _misread_attributes(node: onnx.NodeProto) -> Iterator[str]:
    given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    if node.op_type in _ABSENT:
        yield "Sentis has no such operator"
    for name, taken in _IGNORED.get(node.op_type, {}).items():
        value = given.get(name, taken)
        if set(value if isinstance(value, list) else [value]) != {taken}:
            yield f"Sentis ignores {name}={value}"
    if node.op_type == "Resize" and given.get("mode") == b"cubic":
        yield "Sentis takes the nearest neighbour in place of cubic interpolation"
    if node.op_type == "MaxPool" and len(node.output) > 1:
        yield "Sentis does not give a pool's indices"
    if node.op_type == "Cast" and given["to"] == TensorProto.BOOL:
        yield "Sentis casts to an integer in place of a boolean"


def _misread_tensors(
    node: onnx.NodeProto, tensors: Mapping[str, onnx.TypeProto.Tensor], constants: Mapping[str, TensorProto]
) -> Iterator[str]:
    results = [tensors[name] for name in node.output if name in tensors]
    if node.op_type in _FLOAT_ONLY and any(result.elem_type != TensorProto.FLOAT for result in results[:1]):
        yield "Sentis computes this operator only on floats"
    if any(len(result.shape.dim) > SENTIS_MAX_RANK for result in results):
        yield f"Sentis has no tensors of rank above {SENTIS_MAX_RANK}"
    for element in (constants[name].data_type for name in node.input if name in constants):
        if element in _UNREADABLE_CONSTANTS:
            yield f"Sentis reads no constants of type {helper.tensor_dtype_to_np_dtype(element)}"
    for name in node.input[4:] if node.op_type == "NonMaxSuppression" else ():
        if name not in constants or numpy_helper.to_array(constants[name]) != np.finfo(np.float32).min:
            yield "Sentis keeps a box whose score equals the threshold"
