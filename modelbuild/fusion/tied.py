"""A language model's last layer, whose weights are also its embedding table."""

from modelbuild.formats.equal_arrays import EqualArrays
from modelbuild.fusion.forms import x
from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.graph.patterns import Constant, Scalar, op
from modelbuild.graph.rules import apply_rules, fuses

_weight = Constant("weight")
_layer = op.MatMul(x, _weight).named("layer") | op.Gemm(x, _weight, Constant("bias")).named("layer")


def keep_tables_tied(graph: Graph) -> None:
    """Scales such a layer's input in place of its result. The scale would be folded into a copy of the table."""
    tables: EqualArrays[Value] = EqualArrays()
    for table in {node.operands[0]: None for node in graph if node.op_type == "Gather"}:
        if table.is_constant:
            tables.add(table.array, table)

    @fuses(op["Mul", "Div"](_layer | op.Reshape(_layer), Scalar("factor")))
    def scaled_head(
        g: Builder, x: Value, weight: Value, layer: Node, factor: float, bias: Value | None = None
    ) -> Value | None:
        if tables.get(weight.array if bias else weight.array.T) is None:
            return None
        (head,) = g.repeat(layer, g.again(x, factor), weight, *([g.again(bias, factor)] if bias else []))
        return g.Reshape(head, shape=g.replacing.result.dims)

    apply_rules(graph, [scaled_head])
