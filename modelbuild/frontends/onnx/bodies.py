"""ONNX's graphs and functions in one form: nodes, with the tensors that go in and come out."""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import field, replace
from typing import Self

from modelbuild.base.frozen import frozen
from modelbuild.formats.onnx.messages import AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto
from modelbuild.formats.onnx.messages import SparseTensorProto as SparseTensor
from modelbuild.formats.onnx.messages import TensorProto as Tensor
from modelbuild.formats.protobuf.wire import require_text
from modelbuild.frontends.dataflow import producers_of
from modelbuild.frontends.source import SourceNode

STANDARD_DOMAINS = ("", "ai.onnx")


@frozen
class GraphBody:
    producers: Mapping[str, SourceNode]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    initializers: Mapping[str, Tensor | SparseTensor] = field(default_factory=dict)

    @classmethod
    def of_graph(cls, graph: GraphProto) -> Self:
        initializers: dict[str, Tensor | SparseTensor] = {tensor.name: tensor for tensor in graph.initializer}
        initializers |= {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        inputs = dict.fromkeys(port.name for port in graph.input if port.name not in initializers)
        outputs = tuple(port.name for port in graph.output)
        require_text(*initializers, *inputs, *outputs)
        return cls(producers_of(map(_source_node, graph.node)), tuple(inputs), outputs, initializers)

    @classmethod
    def of_function(cls, function: FunctionProto, absent: Container[str]) -> Self:
        """Reads a function. `absent` are the inputs that the call leaves out, which its nodes then leave out too."""
        nodes = [
            replace(node, inputs=["" if name in absent else name for name in node.inputs])
            for node in map(_source_node, function.node)
        ]
        return cls(producers_of(nodes), tuple(function.input), tuple(function.output))


def standard_opset(imports: Iterable[OperatorSetIdProto]) -> int | None:
    return next((entry.version for entry in imports if entry.domain in STANDARD_DOMAINS), None)


def qualified(proto: NodeProto) -> str:
    """Returns a node's operator, after its domain unless that is ONNX's own."""
    return proto.op_type if proto.domain in STANDARD_DOMAINS else f"{proto.domain}.{proto.op_type}"


def _source_node(proto: NodeProto) -> SourceNode:
    """Wraps a node. What its subgraphs read from outside follows its own inputs."""
    attributes, outputs = proto.attribute[:], proto.output[:]
    inputs = [*proto.input[:], *_captured(attributes)]
    node = SourceNode(proto.name or next(filter(None, outputs), ""), proto.op_type, inputs, outputs, proto)
    require_text(node.name, node.operator, proto.domain, *inputs, *outputs, *[entry.name for entry in attributes])
    return node


def _captured(attributes: Iterable[AttributeProto]) -> Iterator[str]:
    for attribute in attributes:
        if attribute.type == AttributeProto.GRAPH:
            graph = attribute.g
            own = {"", *(port.name for port in graph.input), *(tensor.name for tensor in graph.initializer)}
            own.update(name for inner in graph.node for name in inner.output)
            own.update(tensor.values.name for tensor in graph.sparse_initializer)
            read = [name for inner in graph.node for name in (*inner.input, *_captured(inner.attribute))]
            yield from (name for name in (*read, *(port.name for port in graph.output)) if name not in own)
