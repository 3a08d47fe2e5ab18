"""What LiteRT's GPU accelerator takes and computes rightly. `portability.py` lists the faults that this avoids."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from modelbuild.base.arrays import Shape
from modelbuild.base.errors import require
from modelbuild.base.op_table import OpTable
from modelbuild.graph import Builder, Node, Value
from modelbuild.graph.decompositions import broadcast_to, cut, flatten, flip
from modelbuild.graph.shapes import with_rank
from modelbuild.graph.table import BOOL, OPERATORS, RANDOM, OperatorKind
from modelbuild.lowering.legalization import Action, standard_rewrite
from modelbuild.lowering.rewrites import movement
from modelbuild.targets.litert.xnnpack import gather_by_slices, runs_in

# The operators that the emitter has for the CPU alone.
LACKING = frozenset({"FakeQuantize", "Asin", "Acos", "Split", "TopK", "NonMaxSuppression", *RANDOM})

_POOLS = ("MaxPool", "AveragePool")
_LOWEST = float(np.finfo(np.float32).min)

# Each takes a node, its operands and, by keyword, its attributes.
_RULES: OpTable[str, Callable[..., Action]] = OpTable()


def action_for(node: Node) -> Action:
    """Chooses for a node of a channels-last graph. Only its Reshapes have more than four axes."""
    op, operands = node.op_type, node.operands
    if _needs_first_operand_computed(node):
        return _with_first_operand_computed
    computed = [_original(value) for value in operands if not value.is_constant]
    if len(set(computed)) < len(computed) and op not in ("Add", "Mul"):
        return _with_distinct_operands
    keeps_rank = op in ("Reshape", "Identity", "Gemm", "Gather") or OPERATORS[op].kind is OperatorKind.SPATIAL
    if not keeps_rank and any(value.rank < 4 and not _is_scalar(value) for value in operands):
        return _at_rank_4
    return _RULES[op](node, *operands, **node.attrs) if op in _RULES else None


def _is_scalar(value: Value) -> bool:
    return value.is_constant and value.size == 1 and not value.rank


def _needs_first_operand_computed(node: Node) -> bool:
    takes_constants = node.op_type in ("Concat", "Gather") or OPERATORS[node.op_type].kind is OperatorKind.ELEMENTWISE
    return all(value.is_constant for value in (node.operands if takes_constants else node.operands[:1]))


def _with_first_operand_computed(g: Builder, first: Value, *others: Value, **_: Any) -> Sequence[Value]:
    """Adds a constant to a zero that is computed from an input. Unlike a product with 0, it is 0 for NaN too."""
    require(g.graph.feeds and first.size, "the GPU computes only from an input, and nothing that is empty")
    cell = g.Cast(cut(g, flatten(g, g.graph.feeds[0], 0), 1, 0, 1), to=np.float32)
    zero = g.Cast(g.Less(cell, -math.inf), to=np.float32)
    computed = g.Reshape(g.Add(zero, flatten(g, g.Cast(first, to=np.float32), 0)), shape=first.dims)
    return g.repeat(g.replacing, g.Cast(computed, to=first.element), *others)


def _original(x: Value) -> Value:
    """Looks back through the nodes that may leave no trace on the GPU: Reshapes, and Casts between integers."""
    while node := x.made_by("Reshape", "Cast"):
        if node.op_type == "Cast" and not {x.element.kind, node.operands[0].element.kind} <= {"i", "u"}:
            break
        x = node.operands[0]
    return x


def _with_distinct_operands(g: Builder, *operands: Value, **_: Any) -> Sequence[Value]:
    if g.replacing.op_type == "Equal" and operands[0] is operands[1]:  # a compiler may take `x == x` for true
        return [g.LessOrEqual(g.Cast(operands[0], to=np.float32), math.inf)]
    seen, distinct = set(), []
    for x in operands:
        is_repeated = not x.is_constant and _original(x) in seen
        distinct.append(x if not is_repeated else g.Not(g.Not(x)) if x.element == BOOL else g.Mul(x, 1))
        seen.add(_original(x))
    return g.repeat(g.replacing, *distinct)


def _at_rank_4(g: Builder, *operands: Value, **attrs: Any) -> Sequence[Value]:
    """Gives every tensor four axes. The accelerator reads a first axis as the batch, which broadcasting does not."""
    node = g.replacing
    rank = node.result.rank
    extra = 4 - rank
    shifted: dict[str, Callable[[Any], Any]] = {
        "axis": lambda axis: axis + extra,
        "axes": lambda axes: [axis + extra for axis in axes],
        "perm": lambda perm: [*range(extra), *(axis + extra for axis in perm)],
        "pads": lambda pads: [*[0] * extra, *pads[:rank], *[0] * extra, *pads[rank:]],
        "repeats": lambda repeats: with_rank(repeats, 4),
    }
    changes = {name: shifted[name](value) for name, value in attrs.items() if name in shifted}
    raised = [x if _is_scalar(x) else g.Reshape(x, shape=with_rank(x.dims, 4)) for x in operands]
    results = g.repeat(node, *raised, **changes)
    return [g.Reshape(new, shape=old.dims) for new, old in zip(results, node.results, strict=True)]


@_RULES.register("Gather")
def _gather(node: Node, x: Value, indices: Value, *, axis: int) -> Action:
    if indices.is_constant and runs_in(indices) == 1:
        return gather_by_slices
    return None if (x.rank, indices.rank) == (4, 1) else _gather_at_rank_4


def _gather_at_rank_4(g: Builder, x: Value, indices: Value, *, axis: int) -> Value:
    image, positions = g.Reshape(x, shape=with_rank(x.dims, 4)), g.Reshape(indices, shape=[indices.size])
    return g.Reshape(g.Gather(image, positions, axis=axis + 4 - x.rank), shape=g.replacing.result.dims)


@_RULES.register("Slice")
def _slice(node: Node, x: Value, *, steps: Shape, **_: Shape) -> Action:
    return movement.slice_by_gather if min(steps) < 0 else None


@_RULES.register("Pad")
def _pad(node: Node, x: Value, *, pads: Shape, mode: str, value: float) -> Action:
    """Keeps the accelerator from padding the batch, and from merging a Pad into what follows where that is wrong."""
    readers = {reader.op_type for reader in node.result.consumers}
    is_right = readers == {"MaxPool"} and value <= _LOWEST if value else readers.isdisjoint(_POOLS)
    return None if is_right and not any(pads[::4]) else movement.pad_by_concat


@_RULES.register("Where")
def _where(node: Node, condition: Value, *branches: Value) -> Action:
    dims = node.result.dims
    return None if condition.dims == dims and all(x.dims == dims or _is_scalar(x) for x in branches) else _whole_where


def _whole_where(g: Builder, condition: Value, *branches: Value) -> Value:
    dims = g.replacing.result.dims
    whole = (g.Reshape(x, shape=()) if x.is_constant and x.size == 1 else broadcast_to(g, x, dims) for x in branches)
    return g.Where(broadcast_to(g, condition, dims), *whole)


@_RULES.register("MatMul")
def _matmul(node: Node, a: Value, b: Value) -> Action:
    return None if a.dims[:2] == b.dims[:2] else _whole_matmul


def _whole_matmul(g: Builder, *operands: Value) -> Value:
    return g.MatMul(*(broadcast_to(g, x, (*g.replacing.result.dims[:2], *x.dims[2:])) for x in operands))


@_RULES.register("ArgMax")
def _arg_max(node: Node, x: Value, *, axis: int, **_: bool) -> Action:
    """Keeps the kernel from seeing the zeros that fill the channels up to a multiple of 4."""
    return _index_along_width if axis == 3 and x.dims[3] % 4 else None


def _index_along_width(g: Builder, x: Value, **_: Any) -> Value:
    rows = g.Reshape(x, shape=(1, math.prod(x.dims[:3]), x.dims[3], 1))
    return g.Reshape(g.again(rows, axis=2), shape=g.replacing.result.dims)


@_RULES.register("ArgMin")
def _arg_min(node: Node, x: Value, **_: Any) -> Action:
    return lambda g, x, **attrs: g.ArgMax(g.Neg(x), **attrs)


@_RULES.register("LeakyRelu")
def _leaky_relu(node: Node, x: Value, *, alpha: float) -> Action:
    return None if 0 < alpha <= 1 else standard_rewrite("LeakyRelu")


@_RULES.register("PRelu")
def _prelu(node: Node, x: Value, slope: Value) -> Action:
    return None if slope.is_constant and slope.dims == (1, 1, 1, x.dims[3]) else standard_rewrite("PRelu")


@_RULES.register("CumSum")
def _cumulative_sum(node: Node, x: Value, *, axis: int, exclusive: bool, reverse: bool) -> Action:
    return _forward_sum if exclusive or reverse else None


def _forward_sum(g: Builder, x: Value, *, axis: int, exclusive: bool, reverse: bool) -> Value:
    if reverse:
        return flip(g, g.again(flip(g, x, axis), reverse=False), axis)
    shifted = g.Pad(x, pads=[index == axis for index in range(8)])
    return g.CumSum(cut(g, shifted, axis, 0, x.dims[axis]), axis=axis)
