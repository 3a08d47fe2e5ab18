"""ONNX's graphs and functions in one form: steps, with the tensors that go in and come out."""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto
from onnx import SparseTensorProto as SparseTensor
from onnx import TensorProto as Tensor

from modelbuild.base.errors import ModelError
from modelbuild.frontends.dataflow import SourceNode, producers

STANDARD_DOMAINS = ("", "ai.onnx")


@dataclass(frozen=True)
class GraphBody:
    makers: Mapping[str, SourceNode]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    initializers: Mapping[str, Tensor | SparseTensor] = field(default_factory=dict)

    @classmethod
    def of_graph(cls, graph: GraphProto) -> Self:
        initializers: dict[str, Tensor | SparseTensor] = {tensor.name: tensor for tensor in graph.initializer}
        initializers |= {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        inputs = dict.fromkeys(port.name for port in graph.input if port.name not in initializers)
        outputs = tuple(port.name for port in graph.output)
        check_text(*initializers, *inputs, *outputs)
        return cls(producers(map(_step, graph.node)), tuple(inputs), outputs, initializers)

    @classmethod
    def of_function(cls, function: FunctionProto, absent: Container[str]) -> Self:
        """`absent` are the inputs that the call leaves out, which its nodes then leave out too."""
        steps = [
            replace(step, inputs=["" if name in absent else name for name in step.inputs])
            for step in map(_step, function.node)
        ]
        return cls(producers(steps), tuple(function.input), tuple(function.output))


def check_text(*names: str | bytes) -> None:
    """Protobuf gives bytes for a string that is not UTF-8."""
    if bytes in map(type, names):
        raise ModelError("a name in it is not text, so it is damaged. Export or fetch it again.")


def standard_opset(imports: Iterable[OperatorSetIdProto]) -> int | None:
    return next((entry.version for entry in imports if entry.domain in STANDARD_DOMAINS), None)


def qualified(node: NodeProto) -> str:
    """A node's operator, after its domain unless that is ONNX's own."""
    return node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"


def _step(node: NodeProto) -> SourceNode:
    """A step's inputs are the node's own, then what its subgraphs read from outside."""
    attributes, outputs = node.attribute[:], node.output[:]
    inputs = [*node.input[:], *_captured(attributes)]
    step = SourceNode(node.name or next(filter(None, outputs), ""), node.op_type, inputs, outputs, node)
    check_text(step.name, step.operator, node.domain, *inputs, *outputs, *[entry.name for entry in attributes])
    return step


def _captured(attributes: Iterable[AttributeProto]) -> Iterator[str]:
    for attribute in attributes:
        if attribute.type == AttributeProto.GRAPH:
            graph = attribute.g
            own = {"", *(port.name for port in graph.input), *(tensor.name for tensor in graph.initializer)}
            own.update(name for inner in graph.node for name in inner.output)
            own.update(tensor.values.name for tensor in graph.sparse_initializer)
            read = [name for inner in graph.node for name in (*inner.input, *_captured(inner.attribute))]
            yield from (name for name in (*read, *(port.name for port in graph.output)) if name not in own)
