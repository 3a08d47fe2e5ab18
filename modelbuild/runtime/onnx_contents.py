"""What an ONNX file holds: its operators, their shapes and their costs."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import onnx
from onnx import helper

from modelbuild.base.arrays import Shape
from modelbuild.runtime.program import Operation, TensorInfo


def _recurrent_macs(_: Shape, x: Shape, weight: Shape, recurrence: Shape, *__: Shape) -> int:
    return math.prod(x[:-1]) * (math.prod(weight) + math.prod(recurrence))


# From the shapes of the first result and of the operands.
_MACS: dict[str, Callable[..., int]] = {
    "Conv": lambda result, x, weight, *_: math.prod(result) * math.prod(weight[1:]),
    "ConvTranspose": lambda result, x, weight, *_: math.prod(x) * math.prod(weight[1:]),
    "MatMul": lambda result, a, b: math.prod(result) * a[-1],
    "Gemm": lambda result, a, *_: math.prod(a) * result[-1],
    **dict.fromkeys(("LSTM", "GRU", "RNN"), _recurrent_macs),
}
_DECODERS = ("Cast", "DequantizeLinear")  # applied to a constant, they are a way to store it


def multiply_adds(op: str, result: Shape, operands: Sequence[Shape]) -> int:
    """Returns the cost of an ONNX operator, with a dynamic batch counted as 1. Only products of matrices count."""
    if op not in _MACS or not all(operands[:2]) or not result:
        return 0
    return _MACS[op](*(tuple(map(abs, shape)) for shape in (result, *operands)))


class Contents:
    def __init__(self, path: Path) -> None:
        self._model = onnx.load(path, format="protobuf", load_external_data=False)
        self._weights = {tensor.name: _stored_bytes(tensor) for tensor in self._model.graph.initializer}
        self._nodes = []
        for node in self._model.graph.node:
            if node.op_type == "Constant":
                self._weights[node.output[0]] = sum(_stored_bytes(entry.t) for entry in node.attribute)
            elif node.op_type in _DECODERS and node.input[0] in self._weights:
                self._weights[node.output[0]] = sum(self._weights.get(name, 0) for name in node.input)
            else:
                self._nodes.append(node)

    @property
    def description(self) -> str:
        opset = next((entry.version for entry in self._model.opset_import if entry.domain in ("", "ai.onnx")), 0)
        if any(node.op_type == "QuantizeLinear" for node in self._nodes):
            return f"ONNX, opset {opset}, QDQ"
        is_fp16 = any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in self._model.graph.initializer)
        return f"ONNX, opset {opset}" + (", fp16 weights" if is_fp16 else "")

    def operations(self) -> list[Operation]:
        graph = onnx.shape_inference.infer_shapes(self._model, data_prop=True).graph
        tensors = {info.name: tensor_info(info) for info in (*graph.input, *graph.value_info, *graph.output)}
        shapes = {name: tensor.shape for name, tensor in tensors.items()}
        shapes |= {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
        uncounted = dict(self._weights)  # a weight that several operators read counts once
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
                    weight_bytes=sum(uncounted.pop(name, 0) for name in node.input),
                )
            )
        return operations

    def with_every_output(self) -> bytes:
        """Returns the model with each computed tensor as an output."""
        listed = {port.name for port in self._model.graph.output}
        inner = [{"name": name} for node in self._nodes for name in node.output if name and name not in listed]
        # Protobuf merges the messages of a concatenation.
        return self._model.SerializeToString() + onnx.ModelProto(graph={"output": inner}).SerializeToString()


def tensor_info(info: onnx.ValueInfoProto) -> TensorInfo:
    declared = info.type.tensor_type
    shape = tuple(dim.dim_value if dim.HasField("dim_value") else -1 for dim in declared.shape.dim)
    return TensorInfo(
        info.name, shape, helper.tensor_dtype_to_np_dtype(declared.elem_type or onnx.TensorProto.FLOAT).name
    )


def _stored_bytes(tensor: onnx.TensorProto) -> int:
    return tensor.data_type and math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
