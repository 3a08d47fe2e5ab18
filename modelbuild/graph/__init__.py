"""The core graph: a small set of ONNX operators, channels first, with static shapes but for a dynamic batch."""

from modelbuild.graph import canonicalize, composites, operators  # noqa: F401 - importing them fills the tables
from modelbuild.graph.builder import Builder, Operand
from modelbuild.graph.quant_params import QuantParams
from modelbuild.graph.structure import Graph, Node, Origin, Source, Value

__all__ = ["Builder", "Graph", "Node", "Operand", "Origin", "QuantParams", "Source", "Value"]
