"""Operators that the core graph holds as their parts, put together again where onnxruntime has a faster kernel.

This is the last pass, since no other knows these operators.
"""

import math

import numpy as np

from modelbuild.graph import Builder, Graph, Value
from modelbuild.graph.indexing import counted
from modelbuild.graph.patterns import Constant, Pattern, Wildcard, op
from modelbuild.graph.rules import apply_rules, fuses
from modelbuild.graph.shapes import is_dynamic, with_size
from modelbuild.graph.table import gives
from modelbuild.targets.onnx.opset import OPSET_WITH_ROTARY
from modelbuild.targets.onnx.spec import Options

_x, _cos, _sin, _indices = map(Wildcard, ("x", "cos", "sin", "indices"))


def use_kernels(graph: Graph, options: Options, opset: int) -> None:
    if options.for_sentis or options.precision.needs_calibration:
        return

    @fuses(_HALVES, _NEIGHBOURS)
    def rotary_embedding(g: Builder, x: Value, cos: Value, sin: Value) -> Value | None:
        is_standard = opset >= OPSET_WITH_ROTARY
        return _rotary(g, x, cos, sin, is_standard=is_standard) if is_standard or options.opset is None else None

    apply_rules(graph, [_gather_elements, rotary_embedding])


_from_start = op.Where(op.Less(_indices, 0), op.Add(_indices, Constant("size")), _indices)
_along = op.Mul(_from_start, Constant("stride")) | _from_start


@fuses(op.Gather(op.Reshape(_x), op.Add(_along, Constant("origins")) | _along))
def _gather_elements(
    g: Builder, x: Value, indices: Value, size: Value, stride: Value | None = None, origins: Value | None = None
) -> Value | None:
    """Finds the axis along which a Gather of row-major positions picks."""
    if is_dynamic(x.dims) or g.replacing.operands[0].rank != 1 or not indices.rank == x.rank == g.replacing.result.rank:
        return None
    for axis in range(x.rank):
        if (size.scalar, stride.scalar if stride else 1) != (x.dims[axis], math.prod(x.dims[axis + 1 :])):
            continue
        box = with_size(indices.dims, axis, 1)
        firsts = counted(x.dims)[tuple(map(slice, box))]
        if firsts.shape == box and (firsts == (origins.array if origins else 0)).all():
            return g.insert("GatherElements", [x, indices], gives(indices.dims, x.element, axis=axis)).result
    return None


def _turned(first: Pattern, second: Pattern) -> tuple[Pattern, Pattern]:
    return op.Sub(op.Mul(_cos, first), op.Mul(_sin, second)), op.Add(op.Mul(_sin, first), op.Mul(_cos, second))


_split = op.Split(_x, axis=3)
_HALVES = op.Concat(*_turned(_split[0], _split[1]), axis=3)
_evens, _odds = (op.Slice(_x, axes=(3,), starts=(start,), steps=(2,)) for start in (0, 1))
_NEIGHBOURS = op.Reshape(op.Concat(*map(op.Reshape, _turned(_evens, _odds)), axis=4))


def _rotary(g: Builder, x: Value, cos: Value, sin: Value, *, is_standard: bool) -> Value | None:
    """Writes ONNX's operator or else onnxruntime's own. The heads may lie before or after the positions."""
    if not g.replacing.came_from("RotaryEmbedding", "GroupQueryAttention") or is_dynamic(x.dims) or x.rank != 4:
        return None
    batch, second, third, size = x.dims
    if sin.dims == cos.dims == (batch, 1, third, size / 2):
        heads, count, rows = second, third, x
    elif sin.dims == cos.dims == (batch, second, 1, size / 2):
        heads, count, rows = third, second, g.Reshape(x, shape=(batch, second, third * size))
    else:
        return None
    caches = [g.Reshape(table, shape=(batch * count, size // 2)) for table in (cos, sin)]
    positions = g.constant(counted((batch, count)), np.int64)
    interleaved = int(g.replacing.op_type == "Reshape")  # in which only the pattern for neighbours ends
    signature = gives(rows.dims, x.element, interleaved=interleaved, num_heads=heads)
    if is_standard:
        node = g.insert("RotaryEmbedding", [rows, *caches, positions], signature)
    else:
        node = g.insert("com.microsoft.RotaryEmbedding", [rows, positions, *caches], signature)
    return g.Reshape(node.result, shape=g.replacing.result.dims)
