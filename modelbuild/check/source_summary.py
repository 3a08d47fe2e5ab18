"""The summary of a source model, from the graph that its frontend read."""

from collections.abc import Sequence
from pathlib import Path

from modelbuild.check.summary import Summary
from modelbuild.graph import Graph, Node, Source, Value
from modelbuild.graph.composite import body_graph
from modelbuild.graph.table import OPERATORS
from modelbuild.lowering.per_tensor import PerTensorParams
from modelbuild.runtime.onnx_contents import multiply_adds
from modelbuild.runtime.program import Operation, TensorInfo


def summarize_source(graph: Graph, sources: Sequence[Path]) -> Summary:
    """Summarizes the source's nodes that are left once constants are folded, under their own operators' names."""
    groups: dict[Source, list[Node]] = {}
    for node in graph:
        source = node.sources[-1] if node.sources else Source(node.result.label, node.op_type)
        groups.setdefault(source, []).append(node)
    counted: set[Value] = set()
    operations = [_operation(source, nodes, counted) for source, nodes in groups.items()]
    files = [file for path in sources for file in (path, *path.rglob("*")) if file.is_file()]
    inputs, outputs = ([_tensor(value) for value in ports] for ports in (graph.feeds, graph.fetches))
    size = sum(file.stat().st_size for file in files)
    return Summary(f"source model ({graph.metadata.frontend})", inputs, outputs, (), operations, size)


def _operation(source: Source, nodes: Sequence[Node], counted: set[Value]) -> Operation:
    inner = set(nodes)
    operands = list(dict.fromkeys(value for node in nodes for value in node.operands if value.producer not in inner))
    results = [v for node in nodes for v in node.results if v.is_graph_output() or not inner.issuperset(v.consumers)]
    weights = {value for value in operands if value.is_constant} - counted
    counted |= weights
    return Operation(
        name=source.name,
        type=source.operator,
        inputs=tuple(value.label for value in operands if not value.is_constant),
        outputs=tuple(_tensor(value).with_multiples(value.dims) for value in results),
        macs=sum(map(_multiply_adds, nodes)),
        weight_bytes=sum(map(_stored_bytes, weights)),
        widening_bytes=sum(value.array.nbytes // 2 for value in weights if _is_float16(value)),
    )


def _stored_bytes(constant: Value) -> int:
    """The graph holds floats, however narrow the source's weights are."""
    if constant.quant_params:
        return constant.size * constant.quant_params.zero_point.itemsize
    return -(-constant.size * constant.encoding.bits // 8) if constant.encoding else constant.array.nbytes


def _is_float16(constant: Value) -> bool:
    return constant.encoding is not None and constant.encoding.element == "float16"


def _multiply_adds(node: Node) -> int:
    if body := OPERATORS[node.op_type].body:
        return sum(_multiply_adds(inner) for inner in body_graph(body, node.operands, node.attrs))
    return multiply_adds(node.op_type, node.result.dims, [value.dims for value in node.operands])


def _tensor(value: Value) -> TensorInfo:
    element = value.element.name
    if value.producer and value.producer.op_type == "FakeQuantize" and not value.is_graph_output():
        element = PerTensorParams(**value.producer.attrs).element
    return TensorInfo(value.label, tuple(max(size, -1) for size in value.dims), element)
