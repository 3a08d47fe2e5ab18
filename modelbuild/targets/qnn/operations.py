"""The operators of a QDQ graph as the HTP runs them, with each FakeQuantize node taken into its producer."""

from modelbuild.graph import Graph, Node, Value
from modelbuild.lowering.per_tensor import PerTensorParams
from modelbuild.runtime.onnx_contents import multiply_adds
from modelbuild.runtime.program import Operation, TensorInfo
from modelbuild.targets.onnx.htp_qdq import quantizer_of


def operations_of(graph: Graph) -> list[Operation]:
    counted: set[Value] = set()  # a weight that several operators read counts once
    operations = []
    for node in graph:
        first = node.operands[0]
        if first.producer and first.producer.op_type != "FakeQuantize" and quantizer_of(first) is node:
            continue
        weights = {value for value in node.operands if value.is_constant} - counted
        counted |= weights
        outputs = tuple(_as_held(node, value) for value in node.results)
        operations.append(
            Operation(
                name=outputs[0].name,
                type="Quantize" if node.op_type == "FakeQuantize" else node.op_type,
                inputs=tuple(value.label for value in node.operands if not value.is_constant),
                outputs=outputs,
                macs=multiply_adds(node.op_type, node.result.dims, [value.dims for value in node.operands]),
                weight_bytes=sum(map(_stored_bytes, weights)),
            )
        )
    return operations


def _as_held(node: Node, value: Value) -> TensorInfo:
    quantizer = node if node.op_type == "FakeQuantize" else quantizer_of(value)
    if quantizer is None:
        return TensorInfo(value.label, value.dims, value.element.name)
    return TensorInfo(quantizer.result.label, value.dims, PerTensorParams(**quantizer.attrs).element)


def _stored_bytes(constant: Value) -> int:
    element = constant.quant_params.zero_point.dtype if constant.quant_params else constant.element
    return constant.size * element.itemsize
