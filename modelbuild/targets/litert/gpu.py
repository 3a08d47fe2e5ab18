"""What LiteRT's GPU accelerator takes and computes rightly."""

from modelbuild.base.arrays import Shape
from modelbuild.graph import Node, Value
from modelbuild.graph.table import RANDOM
from modelbuild.lowering.legalization import Action

LACKING = frozenset({"FakeQuantize", *RANDOM})


def conv(x: Value, weight: Value, bias: Value, *, strides: Shape, dilations: Shape, group: int) -> Action:
    return None


def action_for(node: Node) -> Action:
    return None
