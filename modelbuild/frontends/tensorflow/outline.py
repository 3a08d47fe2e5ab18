"""TensorFlow's nodes, in the form that `modelbuild inspect` lists."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from modelbuild.frontends.outline import parameters_in
from modelbuild.frontends.source import SourceNode
from modelbuild.frontends.tensorflow.nodes import PLACEHOLDERS, VARIABLES, NodeDef, TensorName, element_type


def listed(nodes: Collection[NodeDef], outputs: Iterable[str]) -> list[SourceNode]:
    """Lists the nodes but for the inputs. A file does not state a node's results, so they are those that are read."""
    ports: dict[str, set[int]] = defaultdict(lambda: {0})
    for tensor in (*map(TensorName.parse, outputs), *(tensor for node in nodes for tensor in node.inputs)):
        ports[tensor.node].add(tensor.port)
    return [
        SourceNode(
            node.name,
            node.operator,
            list(map(str, node.inputs)),
            [str(TensorName(node.name, port)) for port in sorted(ports[node.name])],
            node,
        )
        for node in nodes
        if node.operator not in PLACEHOLDERS
    ]


def parameters(nodes: Iterable[NodeDef]) -> int:
    """Counts the parameters in constants and variables."""
    return sum(parameters_in(_stored_dims(node), element_type(node, 0)) for node in nodes if _stored_dims(node))


def _stored_dims(node: NodeDef) -> list[int]:
    if node.operator == "Const" and "value" in node.attributes:
        return [dim.size for dim in node.attributes["value"].tensor.tensor_shape.dim]
    return [size or 0 for size in node.attribute("shape") or ()] if node.operator in VARIABLES else []
