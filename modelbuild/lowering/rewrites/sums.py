"""Long float32 sums in stages, for runtimes that add one element after another.

Such a sum drifts in proportion to its length: by 4e-5 over 4,096 equal numbers, and by 3e-3 over 512 x 512.
"""

import math
from collections.abc import Callable
from typing import Any

from modelbuild.base.arrays import Shape
from modelbuild.graph import Builder, Node, Value, decompositions
from modelbuild.graph.shapes import with_size
from modelbuild.lowering.rewrites import normalizations

LONGEST_SUM = 4096
# One operator that becomes several costs more, so these may drift by up to 2e-4.
LONGEST_FUSED_SUM = 16384

_BLOCK = 1024


def long_sums(node: Node) -> Callable[..., Value] | None:
    """Splits every sum that is long enough to drift. It is a guard for a channels-first graph."""
    op, x, attrs = node.op_type, node.operands[0], node.attrs
    if not x.is_float and op != "ReduceSum":  # integers may be held as floats
        return None
    if op in ("ReduceSum", "ReduceMean") and _terms(x.dims, attrs["axes"]) > LONGEST_SUM:
        return _in_stages
    if op == "AveragePool" and x.rank == 4 and min(window := attrs["kernel_shape"]) > 1:
        return _rows_then_columns if math.prod(window) > LONGEST_SUM else None
    if op == "InstanceNormalization" and math.prod(x.dims[2:]) > LONGEST_FUSED_SUM:
        return normalizations.instance_norm_by_moments
    if op in ("Softmax", "LogSoftmax") and x.dims[attrs["axis"]] > LONGEST_FUSED_SUM:
        return normalizations.softmax_by_exp if op == "Softmax" else normalizations.log_softmax_by_log
    return None


def _terms(dims: Shape, axes: Shape) -> int:
    return abs(math.prod(dims[axis] for axis in axes))


def _in_stages(g: Builder, x: Value, *, axes: Shape) -> Value:
    """Sums one axis at a time, the last first, and a long axis in blocks."""
    *others, axis = [axis for axis in axes if x.dims[axis] != 1]
    if others:
        return g.again(g.again(x, axes=[axis]), axes=others)
    size = x.dims[axis]
    block = next((block for block in range(_BLOCK, _BLOCK // 16, -1) if size % block == 0), _BLOCK)
    whole = size - size % block
    rows, columns = math.prod(x.dims[:axis]), math.prod(x.dims[axis + 1 :])
    blocks = g.Reshape(decompositions.cut(g, x, axis, 0, whole), shape=(rows, whole // block, block, columns))
    total = g.Reshape(g.ReduceSum(g.ReduceSum(blocks, axes=[2]), axes=[1]), shape=with_size(x.dims, axis, 1))
    if whole < size:
        total = g.Add(total, g.ReduceSum(decompositions.cut(g, x, axis, whole, size), axes=[axis]))
    return g.Div(total, size) if g.replacing.op_type == "ReduceMean" else total


def _rows_then_columns(g: Builder, x: Value, *, pads: Shape, **window: Any) -> Value:
    for axis in (1, 0):
        along = {name: with_size((1, 1), axis, sizes[axis]) for name, sizes in window.items()}
        x = g.again(x, pads=[amount * (at % 2 == axis) for at, amount in enumerate(pads)], **along)
    return x
