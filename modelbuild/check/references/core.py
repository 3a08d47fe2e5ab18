"""A core graph in onnxruntime."""

from collections.abc import Callable, Sequence

from modelbuild.base.arrays import Arrays
from modelbuild.frontends.dataflow import reachable
from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.graph.files import OPSET, serialized
from modelbuild.lowering.onnx_rules import legalize_for_onnxruntime
from modelbuild.runtime.session import Session

# (builder, a node of the given graph, the copies of its operands): what stands for its results
Rewrite = Callable[[Builder, Node, list[Value]], Sequence[Value]]


def unchanged(g: Builder, node: Node, operands: list[Value]) -> Sequence[Value]:
    return g.restore(node.op_type, operands, node.attrs).results


class GraphReference:
    """Computes any named values of a graph, which it leaves as it is. `rewrite` may alter each node on the way."""

    def __init__(self, graph: Graph, outputs: Sequence[str], rewrite: Rewrite = unchanged) -> None:
        copy = legalize_for_onnxruntime(ending_at(graph, outputs, rewrite), OPSET)
        self._session = Session(b"".join(serialized(copy, notes=False)))
        self.description = self._session.description

    def run(self, feeds: Arrays) -> Arrays:
        return self._session.run(feeds)


def ending_at(graph: Graph, outputs: Sequence[str], rewrite: Rewrite = unchanged) -> Graph:
    """Returns a copy of the graph whose outputs are the values of these names."""
    by_name = values_by_name(graph)
    needed = ancestors([by_name[name] for name in outputs])
    g = Builder()
    for name in outputs:
        g.graph.reserve_name(name)
    copies = {value: g.input(value.label, value.dims, value.element) for value in graph.feeds}
    for node in (node for node in graph if node in needed):
        g.sources = node.sources
        copies |= {v: g.constant(v.array) for v in node.operands if v.is_constant and v not in copies}
        copies.update(zip(node.results, rewrite(g, node, [copies[value] for value in node.operands]), strict=True))
    for name in outputs:
        g.output(copies[by_name[name]], name)
    return g.finish()


def values_by_name(graph: Graph) -> dict[str, Value]:
    return {value.label: value for value in graph.values()}


def ancestors(values: Sequence[Value]) -> set[Node]:
    """Returns the nodes that are needed to compute some values."""
    needed = reachable(values, lambda value: value.producer.operands if value.producer else ())
    return {value.producer for value in needed if value.producer}
