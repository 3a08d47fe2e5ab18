"""What exporters write round an attention's products and softmax."""

import math

import numpy as np

from modelbuild.fusion.forms import x
from modelbuild.graph import Builder, Node, Value
from modelbuild.graph.attention import grouped_product
from modelbuild.graph.decompositions import move_axis
from modelbuild.graph.patterns import Constant, Scalar, Wildcard, op
from modelbuild.graph.rules import fuses
from modelbuild.graph.shapes import with_size

a, b, mask = Wildcard("a"), Wildcard("b"), Wildcard("mask")

_repeated = op.Reshape(op.Tile(x).named("tile"))
_turned = op.Transpose(_repeated).named("turn")
_heads = _repeated | _turned | op.Reshape(_turned)


@fuses(op.MatMul(a, _heads), op.MatMul(a, op.Mul(_heads, Scalar("scale"))))
def grouped_heads(
    g: Builder, a: Value, x: Value, tile: Node, turn: Node | None = None, scale: float | None = None
) -> Value | None:
    """Multiplies by each key or value head once, where the source copies it for every query head of its group."""
    if (a.rank, x.rank) != (4, 5) or x.dims[2] != 1 or tile.attrs["repeats"] != (1, 1, tile.result.dims[2], 1, 1):
        return None
    heads = g.Reshape(x, shape=x.dims[:2] + x.dims[3:])
    if turn:
        *leading, rows, columns = range(turn.result.rank)
        if turn.attrs["perm"] != (*leading, columns, rows) or turn.operands[0].dims[-2:] != x.dims[3:]:
            return None
        heads = move_axis(g, heads, 3, 2)
    copies = with_size(heads.dims, 1, x.dims[1] * tile.result.dims[2])
    if g.replacing.operands[1].dims != copies or a.dims[:2] != copies[:2]:
        return None
    return grouped_product(g, a if scale is None else g.Mul(a, scale), heads)


@fuses(op.Where(Constant("condition"), a, b))
def settled_choice(g: Builder, condition: Value, a: Value, b: Value) -> Value | None:
    """Removes a choice that always falls the same way, as that for the empty rows of a causal mask does."""
    return None if condition.scalar is None else a if condition.scalar else b


_is_empty = op.Equal(op.ReduceMax(mask).shared().named("most"), -math.inf).shared().named("test")


@fuses(op.Where(_is_empty, 0, op.Softmax(op.Add(x, mask), axis=Wildcard("axis"))))
def empty_rows(g: Builder, x: Value, mask: Value, most: Node, test: Node, axis: int) -> Value | None:
    """Gives zeros where a mask hides a whole row, with no NaN on the way and no choice for each head's scores."""
    if (axis, most.attrs["axes"]) != (x.rank - 1, (mask.rank - 1,)):
        return None
    weights = g.Softmax(g.Add(x, g.Where(test.result, 0.0, mask)), axis=axis)
    return g.Mul(weights, g.Cast(g.Not(test.result), to=np.float32))


RULES = (grouped_heads, settled_choice, empty_rows)
