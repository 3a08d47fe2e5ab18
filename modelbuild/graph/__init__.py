"""The core graph: a small set of ONNX operators, channels first, with static shapes but for a dynamic batch."""

from modelbuild.graph import canonicalize, composites, operators  # noqa: F401 - importing them fills the tables
from modelbuild.graph.builder import Builder, Operand, check_folded_size
from modelbuild.graph.encoding import Encoding
from modelbuild.graph.quant_params import QuantParams
from modelbuild.graph.structure import Graph, Node, Origin, Source, Value
from modelbuild.graph.table import core_type

__all__ = [
    "Builder",
    "Encoding",
    "Graph",
    "Node",
    "Operand",
    "Origin",
    "QuantParams",
    "Source",
    "Value",
    "check_folded_size",
    "core_type",
]
