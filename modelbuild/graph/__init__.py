"""The core graph: a small set of ONNX operators, channels first, with static shapes but for a free batch."""

from modelbuild.graph import composites, operators, shortcuts  # noqa: F401 - importing them fills the tables
from modelbuild.graph.builder import Builder, Operand
from modelbuild.graph.grid import Grid
from modelbuild.graph.structure import Graph, Node, Origin, Source, Value

__all__ = ["Builder", "Graph", "Grid", "Node", "Operand", "Origin", "Source", "Value"]
