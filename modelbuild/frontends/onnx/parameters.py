"""Counting the parameters that an ONNX file stores."""

import math
from collections.abc import Iterator, Sequence

from modelbuild.formats.onnx.messages import GraphProto, ModelProto, NodeProto, TensorProto
from modelbuild.frontends.onnx.tensors import type_name
from modelbuild.frontends.outline import parameters_in

# The operands that say how others are stored: scales and zero points. MatMulNBits' packed weights are counted apart.
_ENCODINGS = {
    **dict.fromkeys(("DequantizeLinear", "QuantizeLinear"), (1, 2)),
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), (2, 3)),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul"), (1, 2, 4, 5, 6, 7)),
    "MatMulNBits": (1, 2, 3, 4),
}


def parameters(model: ModelProto) -> int:
    return _in_graph(model.graph) + sum(_in_body(function.node, []) for function in model.functions)


def _in_graph(graph: GraphProto) -> int:
    stored = [(tensor.name, tensor.dims[:], tensor.data_type) for tensor in graph.initializer]
    stored += [(tensor.values.name, tensor.dims[:], tensor.values.data_type) for tensor in graph.sparse_initializer]
    return _in_body(graph.node, stored)


def _in_body(nodes: Sequence[NodeProto], stored: Sequence[tuple[str, Sequence[int], int]]) -> int:
    quantized = [node for node in nodes if node.op_type in _ENCODINGS]
    operands = [(node.op_type, place, name) for node in quantized for place, name in enumerate(node.input)]
    encodings = {name for op, place, name in operands if place in _ENCODINGS[op]}
    real = {name for _, _, name in operands}  # an int32 bias among them stands for floats
    count = sum(
        parameters_in(dims, "float32" if name in real or code not in TensorProto.DataType.values() else type_name(code))
        for name, dims, code in (*stored, *_constants(nodes))
        if name not in encodings
    )
    packed = (node.attribute for node in quantized if node.op_type == "MatMulNBits")
    count += sum(math.prod(entry.i for entry in entries if entry.name in ("K", "N")) for entries in packed)
    return count + sum(_in_graph(entry.g) for node in nodes for entry in node.attribute if entry.HasField("g"))


def _constants(nodes: Sequence[NodeProto]) -> Iterator[tuple[str, Sequence[int], int]]:
    for node in nodes:
        for entry in node.attribute if node.op_type == "Constant" and node.output else ():
            if entry.floats:
                yield node.output[0], [len(entry.floats)], TensorProto.FLOAT
            elif entry.HasField("sparse_tensor"):
                yield node.output[0], entry.sparse_tensor.dims[:], entry.sparse_tensor.values.data_type
            else:
                yield node.output[0], entry.t.dims[:], entry.t.data_type
