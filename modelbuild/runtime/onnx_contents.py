"""What an ONNX file holds: its operators, their shapes and their costs."""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from pathlib import Path

from modelbuild.base.arrays import Shape
from modelbuild.formats.onnx import container
from modelbuild.formats.onnx.elements import numpy_type
from modelbuild.formats.onnx.messages import ModelProto, NodeProto, TensorProto, ValueInfoProto
from modelbuild.formats.protobuf import wire
from modelbuild.runtime.program import Operation, TensorInfo


def _recurrent_macs(_: Shape, x: Shape, weight: Shape, recurrence: Shape, *__: Shape) -> int:
    return math.prod(x[:-1]) * (math.prod(weight) + math.prod(recurrence))


# From the shapes of the first result and of the operands.
_MACS: dict[str, Callable[..., int]] = {
    "Conv": lambda result, x, weight, *_: math.prod(result) * math.prod(weight[1:]),
    "ConvTranspose": lambda result, x, weight, *_: math.prod(x) * math.prod(weight[1:]),
    **dict.fromkeys(("MatMul", "MatMulInteger", "MatMulNBits"), lambda result, a, *_: math.prod(result) * a[-1]),
    "Gemm": lambda result, a, *_: math.prod(a) * result[-1],
    **dict.fromkeys(("LSTM", "GRU", "RNN", "DynamicQuantizeLSTM"), _recurrent_macs),
}
# Applied to constants alone, these are a way to store one.
_DECODERS = ("Cast", "Concat", "DequantizeLinear", "Floor", "Mul", "Reshape", "Slice", "Sub", "Transpose")
_INDICES = (TensorProto.INT32, TensorProto.INT64)  # shapes may depend on their values
_NARROW: dict[int, str] = {
    TensorProto.FLOAT16: "fp16",
    TensorProto.INT8: "int8",
    TensorProto.INT4: "int4",
}


def multiply_adds(op: str, result: Shape, operands: Sequence[Shape]) -> int:
    """Returns the cost of an ONNX operator, with a dynamic batch counted as 1. Only products of matrices count."""
    if op not in _MACS or not all(operands[:2]) or not result:
        return 0
    return _MACS[op](*(tuple(map(abs, shape)) for shape in (result, *operands)))


class Contents:
    def __init__(self, path: Path) -> None:
        self._content = wire.mapped(path)
        self._model, payloads = container.split(self._content)  # shape inference would copy the weights repeatedly
        for index, payload in payloads.items():
            if (tensor := self._model.graph.initializer[index]).data_type in _INDICES:
                tensor.raw_data = bytes(payload)
        self._sizes = {tensor.name: _stored_bytes(tensor) for tensor in self._model.graph.initializer}
        self._weights = {name: {name} for name in self._sizes}  # the stored tensors that each constant is made from
        self._dequantized: set[str] = set()  # the decoded constants that onnxruntime does not compute ahead
        self._nodes = []
        for node in self._model.graph.node:
            if node.op_type == "Constant":
                self._sizes[node.output[0]] = sum(_stored_bytes(entry.t) for entry in node.attribute)
                self._weights[node.output[0]] = {node.output[0]}
            elif node.op_type in _DECODERS and all(name in self._weights for name in node.input if name):
                self._weights[node.output[0]] = self._stored_for(node)
                if node.op_type == "DequantizeLinear" or not self._dequantized.isdisjoint(node.input):
                    self._dequantized.add(node.output[0])
            else:
                self._nodes.append(node)

    @property
    def description(self) -> str:
        opset = next((entry.version for entry in self._model.opset_import if entry.domain in ("", "ai.onnx")), 0)
        if any(node.op_type == "QuantizeLinear" for node in self._nodes):
            return f"ONNX, opset {opset}, QDQ"
        narrow = [tensor for tensor in self._model.graph.initializer if tensor.data_type in _NARROW]
        largest = max(narrow, key=_stored_bytes, default=None)
        return f"ONNX, opset {opset}" + (f", {_NARROW[largest.data_type]} weights" if largest else "")

    def operations(self) -> list[Operation]:
        tensors = self._tensors()
        shapes = {name: tensor.shape for name, tensor in tensors.items()}
        shapes |= {tensor.name: tuple(tensor.dims) for tensor in self._model.graph.initializer}
        uncounted = dict(self._sizes)  # a weight that several operators read counts once
        folded = (self._weights.keys() & tensors.keys()) - self._sizes.keys() - self._dequantized
        growth = {
            name: tensors[name].nbytes - sum(map(self._sizes.__getitem__, self._weights[name])) for name in folded
        }
        operations = []
        for node in self._nodes:
            results = tuple(tensors.get(name, TensorInfo(name, ())) for name in node.output if name)
            operands = [shapes.get(name, ()) for name in node.input]
            operations.append(
                Operation(
                    name=node.name or results[0].name,
                    type=node.op_type,
                    inputs=tuple(name for name in node.input if name and name not in self._weights),
                    outputs=results,
                    macs=multiply_adds(node.op_type, results[0].shape, operands),
                    weight_bytes=sum(uncounted.pop(name, 0) for name in self._stored_for(node)),
                    widening_bytes=sum(max(growth.pop(name, 0), 0) for name in node.input),
                )
            )
        return operations

    def _tensors(self) -> dict[str, TensorInfo]:
        tensors = _inferred(self._model)
        if not any(-1 in tensor.shape for tensor in tensors.values()):
            return tensors
        single = deepcopy(self._model)
        for batch in (dim for port in single.graph.input for dim in port.type.tensor_type.shape.dim[:1]):
            batch.dim_value = batch.dim_value or 1
        return {name: tensors.get(name, fixed).with_multiples(fixed.shape) for name, fixed in _inferred(single).items()}

    def _stored_for(self, node: NodeProto) -> set[str]:
        return {stored for name in node.input for stored in self._weights.get(name, ())}

    def with_every_output(self) -> bytes:
        """Returns the model with each computed tensor as an output."""
        listed = {port.name for port in self._model.graph.output}
        inner = [{"name": name} for node in self._nodes for name in node.output if name and name not in listed]
        # Protobuf merges the messages of a concatenation.
        return b"".join([self._content, ModelProto(graph={"output": inner}).SerializeToString()])


def _inferred(model: ModelProto) -> dict[str, TensorInfo]:
    from onnx import shape_inference

    graph = shape_inference.infer_shapes(model, data_prop=True).graph
    return {info.name: tensor_info(info) for info in (*graph.input, *graph.value_info, *graph.output)}


def tensor_info(info: ValueInfoProto) -> TensorInfo:
    declared = info.type.tensor_type
    shape = tuple(dim.dim_value if dim.HasField("dim_value") else -1 for dim in declared.shape.dim)
    return TensorInfo(info.name, shape, numpy_type(declared.elem_type or TensorProto.FLOAT).name)


def _stored_bytes(tensor: TensorProto) -> int:
    if tensor.data_type in (TensorProto.INT4, TensorProto.UINT4):
        return -(-math.prod(tensor.dims) // 2)
    return tensor.data_type and math.prod(tensor.dims) * numpy_type(tensor.data_type).itemsize
