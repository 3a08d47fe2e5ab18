"""A core graph in onnxruntime."""

from collections.abc import Sequence

from modelbuild.arrays import Arrays
from modelbuild.graph import Builder, Graph
from modelbuild.graph.files import OPSET, serialized
from modelbuild.targets.onnx.limits import lowered
from modelbuild.targets.onnx.session import Session


class GraphReference:
    """Computes any named values of a graph, which it leaves as it is."""

    def __init__(self, graph: Graph, outputs: Sequence[str]) -> None:
        self._session = Session(b"".join(serialized(lowered(ending_at(graph, outputs), OPSET), notes=False)))
        self.description = self._session.description

    def run(self, feeds: Arrays) -> Arrays:
        return self._session.run(feeds)


def ending_at(graph: Graph, outputs: Sequence[str]) -> Graph:
    """A copy of the graph whose outputs are the values of these names."""
    g = Builder()
    copies = {value: g.input(value.label, value.dims, value.element) for value in graph.feeds}
    for node in graph:
        g.sources = node.sources
        copies |= {v: g.constant(v.array) for v in node.operands if v.is_constant and v not in copies}
        operands = [copies[value] for value in node.operands]
        copies.update(zip(node.results, g.restore(node.op_type, operands, node.attrs).results, strict=True))
    by_name = {value.label: copy for value, copy in copies.items()}
    for name in outputs:
        g.output(by_name[name], name)
    return g.finish()
