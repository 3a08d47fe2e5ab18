"""Rules that remove what does nothing, and leave one form for the other rules to match."""

from collections.abc import Hashable

from modelbuild.base.arrays import Shape
from modelbuild.fusion.forms import x
from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.graph.operators.elementwise import COMPARISONS
from modelbuild.graph.patterns import Constant, Scalar, Wildcard, op
from modelbuild.graph.rules import fuses
from modelbuild.graph.shapes import broadcast, with_rank
from modelbuild.graph.table import OPERATORS, RANDOM, OperatorKind
from modelbuild.lowering.reshapes import runs

y = Wildcard("y")
_BINARY = op["Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", *COMPARISONS]
_ELEMENTWISE = op[tuple(name for name, operator in OPERATORS.items() if operator.kind is OperatorKind.ELEMENTWISE)]


def merge_duplicates(graph: Graph) -> None:
    """Keeps one of several nodes that compute the same from the same."""
    first: dict[Hashable, Node] = {}
    for node in graph:
        if node.op_type in RANDOM or any(value.is_graph_output() for value in node.results):
            continue
        key = (node.op_type, *node.attrs.values(), *(value.identity for value in node.operands))
        if (original := first.setdefault(key, node)) is not node:
            for old, new in zip(node.results, original.results, strict=True):
                Builder(graph, after=node).replace(old, new)
            graph.prune([node])


@fuses(op["Add", "Sub"](x, 0), op["Mul", "Div", "Pow"](x, 1), op.Neg(op.Neg(x).shared()))
def neutral(g: Builder, x: Value) -> Value | None:
    """Removes an addition of 0, a product with 1 and the like."""
    return x if all(value.scalar in (0, 1, None) for value in g.replacing.operands) else None


@fuses(op.Pow(x, Scalar("exponent")))
def simple_power(g: Builder, x: Value, exponent: float) -> Value | None:
    """Replaces squares, square roots and reciprocals with their own operators."""
    forms = {
        2: lambda: g.Mul(x, x),
        0.5: lambda: g.Sqrt(x),
        -0.5: lambda: g.Reciprocal(g.Sqrt(x)),
        -1: lambda: g.Reciprocal(x),
    }
    return forms[exponent]() if exponent in forms else None


@fuses(op.Div(1, x))
def reciprocal(g: Builder, x: Value) -> Value | None:
    return g.Reciprocal(x) if x.is_float else None


@fuses(op.Reshape(op.Reshape(x).shared()), op.Transpose(op.Transpose(x).shared()))
def two_moves(g: Builder, x: Value) -> Value:
    """Merges two Reshapes or Transposes that a rule has brought together, which the builder cannot see."""
    return g.again(*g.replacing.operands)


@fuses(op.FakeQuantize(op.FakeQuantize(x).shared().named("earlier")))
def requantized(g: Builder, x: Value, earlier: Node) -> Value | None:
    """Removes a FakeQuantize that follows an equal one."""
    return earlier.result if earlier.attrs == g.replacing.attrs else None


_spread = op.Tile(x).shared().named("spread") | op.RepeatBatch(x, Wildcard("like")).shared().named("spread")


@fuses(_BINARY(_spread, y), _BINARY(y, _spread))
def explicit_broadcast(g: Builder, x: Value, y: Value, spread: Node, like: Value | None = None) -> Value | None:
    """Removes the copies made for an operator that broadcasts anyway."""
    only_ones = all(old in (1, new) for old, new in zip(x.dims, spread.result.dims, strict=True))
    if not only_ones or y is spread.result or broadcast(x.dims, y.dims) != g.replacing.result.dims:
        return None
    return g.again(*(x if value is spread.result else value for value in g.replacing.operands))


_reshaped = op.Reshape(x).shared().named("reshape")


@fuses(_BINARY(_reshaped, y), _BINARY(y, _reshaped))
def leading_ones(g: Builder, x: Value, y: Value, reshape: Node) -> Value | None:
    """Removes a Reshape that drops leading ones before a broadcast, as in TensorFlow's moments."""
    if y is reshape.result or y.rank < x.rank or with_rank(reshape.result.dims, x.rank) != x.dims:
        return None
    return g.again(*(x if value is reshape.result else value for value in g.replacing.operands))


_also_reshaped = op.Reshape(y).shared() | Constant("y")


@fuses(_ELEMENTWISE(_reshaped), _ELEMENTWISE(_reshaped, _also_reshaped), _ELEMENTWISE(Constant("y"), _reshaped))
def reshape_last(g: Builder, x: Value, reshape: Node, y: Value | None = None) -> Value | None:
    """Moves elementwise work before a Reshape, next to the layer that it may fuse with. Reshapes then cancel."""
    dims = g.replacing.result.dims
    if x.producer is None or x.rank not in (2, 4) or x.size != g.replacing.result.size:
        return None
    operands = []
    for value in g.replacing.operands:
        if value.is_constant and (shape := _shape_beside(value.dims, dims, x.dims)) is not None:
            operands.append(g.Reshape(value, shape=shape))
        elif (producer := value.made_by("Reshape")) and (value.dims, producer.operands[0].dims) == (dims, x.dims):
            operands.append(producer.operands[0])
        else:
            return None
    return g.Reshape(g.again(*operands), shape=dims)


def _shape_beside(constant: Shape, after: Shape, before: Shape) -> Shape | None:
    """Returns the shape in which a constant broadcasts to `before` as to `after`, if it has one without growing."""
    constant, shape = with_rank(constant, len(after)), [1] * len(before)
    for run in runs(before, after):
        if all(constant[axis] == after[axis] for axis in run.after):
            for axis in run.before:
                shape[axis] = before[axis]
        elif any(constant[axis] != 1 for axis in run.after):
            return None
    return tuple(shape) if any(size != 1 for size in shape) else ()


RULES = (neutral, simple_power, reciprocal, two_moves, requantized, explicit_broadcast, leading_ones, reshape_last)
