"""Forms that XNNPACK takes, in place of those that would split the graph. These rules see a channels-last graph."""

import math
from typing import Any

from modelbuild.graph import Builder, Node, Value
from modelbuild.graph.decompositions import cut
from modelbuild.graph.shapes import consecutive
from modelbuild.lowering.legalization import Action, standard_rewrite
from modelbuild.targets.litert import geometry

_MOST_JOINED, _MOST_PARTS = 5, 4  # by one CONCATENATION, and of one SPLIT
_MOST_COPIES = 16  # past which the one built-in kernel is the quicker


def action_for(node: Node) -> Action:
    op, x, attrs = node.op_type, node.operands[0], node.attrs
    if not x.is_float:
        return None
    if op == "Concat" and len(node.operands) > _MOST_JOINED:
        return _concat_by_tree
    if op == "Split" and (len(attrs["sizes"]) > _MOST_PARTS or len(set(attrs["sizes"])) > 1):
        return standard_rewrite(op)
    if op == "Tile" and sum(attrs["repeats"]) <= _MOST_COPIES:
        return standard_rewrite(op)
    if op == "Gather" and node.operands[1].is_constant and _runs(node.operands[1]) <= _MOST_COPIES:
        return gather_by_slices
    if op == "Resize" and geometry.repeats(x.dims[1:3], attrs):
        return _repeat_by_tile
    return None


def _runs(indices: Value) -> int:
    flat = indices.array.ravel()
    return int((flat[1:] != flat[:-1] + 1).sum()) + 1


def gather_by_slices(g: Builder, x: Value, indices: Value, *, axis: int) -> Value:
    spans = [(run[0], run[-1] + 1) for run in consecutive(indices.array.ravel().tolist())]
    parts = {span: cut(g, x, axis, *span) for span in dict.fromkeys(spans)}
    return g.Reshape(g.Concat(*map(parts.__getitem__, spans), axis=axis), shape=g.replacing.result.dims)


def _concat_by_tree(g: Builder, *parts: Value, axis: int) -> Value:
    """Joins the smallest neighbours first where that will do, so that most data is copied once."""
    if len(parts) < 2 * _MOST_JOINED:
        count = len(parts) - _MOST_JOINED + 1
        start = min(range(_MOST_JOINED), key=lambda at: sum(abs(part.size) for part in parts[at : at + count]))
        return g.again(*parts[:start], g.again(*parts[start : start + count]), *parts[start + count :])
    return g.again(*(g.again(*parts[at : at + _MOST_JOINED]) for at in range(0, len(parts), _MOST_JOINED)))


def _repeat_by_tile(g: Builder, x: Value, **_: Any) -> Value:
    (batch, height, width, channels), dims = x.dims, g.replacing.result.dims
    cells = g.Tile(g.Reshape(x, shape=(batch * height * width, channels)), repeats=(1, dims[2] // width))
    rows = g.Tile(g.Reshape(cells, shape=(batch * height, math.prod(dims[2:]))), repeats=(1, dims[1] // height))
    return g.Reshape(rows, shape=dims)
