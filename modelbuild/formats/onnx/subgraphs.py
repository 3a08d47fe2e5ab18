"""Cutting an ONNX model, ours or anyone's, at any of its tensors."""

from collections.abc import Collection, Iterable, Iterator

from modelbuild.formats.onnx.messages import GraphProto, NodeProto


def keep_nodes(graph: GraphProto, inputs: Collection[str], outputs: Collection[str]) -> set[str]:
    """Removes the nodes that are not between the tensors, and returns the names of all else that is read."""
    producers = {name: position for position, node in enumerate(graph.node) for name in node.output if name}
    read: set[str] = set()
    pending = list(outputs)
    while pending:
        name = pending.pop()
        if name not in read and name not in inputs:
            read.add(name)
            pending += names_read(graph.node[producers[name]]) if name in producers else ()
    for position in reversed(range(len(graph.node))):
        results = graph.node[position].output
        if not any(name and name in read for name in results):
            del graph.node[position]
        else:  # it may stay for one result while another is now fed
            results[:] = [f"{name} (cut)" if name in inputs else name for name in results]
    return read


def keep_initializers(graph: GraphProto, names: Collection[str]) -> None:
    for position in reversed(range(len(graph.initializer))):
        if graph.initializer[position].name not in names:
            del graph.initializer[position]


def nested_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """Yields each node, and then those of its subgraphs."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from nested_nodes(attribute.g.node)


def names_read(node: NodeProto) -> Iterator[str]:
    """Yields a node's operands, and whatever its subgraphs read or return, which may come from outside them."""
    yield from node.input
    for attribute in node.attribute:
        for body in (attribute.g, *attribute.graphs):
            yield from (port.name for port in body.output)
            yield from (name for inner in body.node for name in names_read(inner))
