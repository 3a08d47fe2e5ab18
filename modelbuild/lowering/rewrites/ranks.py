"""Operators on tensors of any rank, as operators on tensors of rank 4 or less between Reshapes."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from modelbuild.base.arrays import Shape
from modelbuild.base.errors import ModelError
from modelbuild.graph import Builder, Node, Value
from modelbuild.graph.decompositions import broadcast_to, flatten
from modelbuild.graph.shapes import broadcast, consecutive, permuted, simplest_transposition, with_rank, with_size
from modelbuild.graph.table import OPERATORS, OperatorKind


def beyond_rank_4(node: Node) -> Callable[..., Any] | None:
    """Rewrites a node of higher rank, as a guard. Only Reshapes and copies keep one, at the model's boundary."""
    if node.op_type in ("Reshape", "Identity") or all(value.rank <= 4 for value in (*node.operands, *node.results)):
        return None
    return OPERATORS[node.op_type].body or fewer_axes


def fewer_axes(g: Builder, *operands: Value, **attrs: Any) -> Sequence[Value]:
    """Rebuilds the node being replaced on as few axes as it needs."""
    node = g.replacing
    if OPERATORS[node.op_type].kind is OperatorKind.ELEMENTWISE or node.op_type.startswith("Random"):
        results = [_elementwise(g, operands)]
    elif node.op_type in _SPECIAL:
        results = [_SPECIAL[node.op_type](g, *operands, **attrs)]
    elif "axes" in attrs:
        results = [_reduction(g, *operands, **attrs)]
    elif "axis" in attrs:
        results = list(g.repeat(node, *(_around(g, value, attrs["axis"]) for value in operands), axis=1))
    else:
        raise ModelError(f"the operands are {list(operands)}, and more than 4 axes are not supported")
    return [g.Reshape(new, shape=old.dims) for new, old in zip(results, node.results, strict=True)]


def _around(g: Builder, x: Value, first: int, last: int | None = None) -> Value:
    """Reshapes to three axes: those before `first`, those up to `last`, and the rest."""
    end = (first if last is None else last) + 1
    return g.Reshape(x, shape=[math.prod(part) for part in (x.dims[:first], x.dims[first:end], x.dims[end:])])


def _axis_by_axis(g: Builder, x: Value, changes: dict[int, dict[str, Any]]) -> Value:
    """Applies the operator once for each axis, which is the middle one of three."""
    for axis, attrs in changes.items():
        done = g.again(_around(g, x, axis), **attrs)
        x = g.Reshape(done, shape=with_size(x.dims, axis, done.dims[1]))
    return x


def _elementwise(g: Builder, operands: Sequence[Value]) -> Value:
    """Merges neighbouring axes where the same operands broadcast along them."""
    dims = g.replacing.result.dims
    shapes = [with_rank(value.dims, len(dims)) for value in operands]
    wide = [axis for axis, size in enumerate(dims) if size != 1]
    runs = [list(run) for _, run in groupby(wide, lambda axis: [shape[axis] == 1 for shape in shapes])]
    if len(runs) > 4:
        return g.again(*(flatten(g, broadcast_to(g, value, dims), 0) for value in operands))
    merged = [[math.prod(permuted(shape, run)) for run in runs] or [1] for shape in shapes]
    return g.again(*(g.Reshape(value, shape=shape) for value, shape in zip(operands, merged, strict=True)))


def _reduction(g: Builder, x: Value, *, axes: Shape) -> Value:
    for span in consecutive(axes):
        reduced = g.again(_around(g, x, span[0], span[-1]), axes=[1])
        x = g.Reshape(reduced, shape=[1 if axis in span else size for axis, size in enumerate(x.dims)])
    return x


def _slice(g: Builder, x: Value, *, axes: Shape, starts: Shape, ends: Shape, steps: Shape) -> Value:
    cuts = zip(axes, starts, ends, steps, strict=True)
    parts = {axis: {"axes": [1], "starts": [start], "ends": [end], "steps": [step]} for axis, start, end, step in cuts}
    return _axis_by_axis(g, x, parts)


def _pad(g: Builder, x: Value, *, pads: Shape, **_: Any) -> Value:
    amounts = enumerate(zip(pads[: x.rank], pads[x.rank :], strict=True))
    return _axis_by_axis(g, x, {axis: {"pads": (0, before, 0, 0, after, 0)} for axis, (before, after) in amounts})


def _tile(g: Builder, x: Value, *, repeats: Shape) -> Value:
    return _axis_by_axis(g, x, {axis: {"repeats": (1, times, 1)} for axis, times in enumerate(repeats)})


def _gather(g: Builder, x: Value, indices: Value, *, axis: int) -> Value:
    return g.Gather(_around(g, x, axis), g.Reshape(indices, shape=[indices.size]), axis=1)


def _layer_norm(g: Builder, x: Value, *weights: Value, axis: int, epsilon: float) -> Value:
    return g.again(flatten(g, x, axis), *(g.Reshape(value, shape=[value.size]) for value in weights), axis=1)


def _matmul(g: Builder, a: Value, b: Value) -> Value:
    batch = broadcast(a.dims[:-2], b.dims[:-2])

    def stacked(x: Value) -> Value:
        whole = broadcast_to(g, x, (*batch, *x.dims[-2:]))
        return g.Reshape(whole, shape=(math.prod(batch), *x.dims[-2:]))

    return g.MatMul(stacked(a), stacked(b))


def _transpose(g: Builder, x: Value, *, perm: Shape) -> Value:
    """Brings one block of axes to its place with each Transpose, while more than four are out of order."""
    sizes, perm = simplest_transposition(x.dims, perm)
    while len(perm) > 4:
        placed = int(perm[0] == 0)
        parts = [range(placed), range(placed, perm[placed]), [perm[placed]], range(perm[placed] + 1, len(perm))]
        x = g.Transpose(g.Reshape(x, shape=[math.prod(permuted(sizes, part)) for part in parts]), perm=(0, 2, 1, 3))
        order = [*parts[0], *parts[2], *parts[1], *parts[3]]
        sizes, perm = simplest_transposition(permuted(sizes, order), map(order.index, perm))
    return g.Transpose(g.Reshape(x, shape=sizes), perm=perm)


_SPECIAL: dict[str, Callable[..., Value]] = {
    "Gather": _gather,
    "LayerNormalization": _layer_norm,
    "MatMul": _matmul,
    "Pad": _pad,
    "Slice": _slice,
    "Tile": _tile,
    "Transpose": _transpose,
}
