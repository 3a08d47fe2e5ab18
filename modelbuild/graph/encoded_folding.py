"""The encoding of a folded constant, where it follows from its operands'."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from modelbuild.base.arrays import Shape
from modelbuild.base.op_table import OpTable
from modelbuild.graph.encoding import Encoding
from modelbuild.graph.shapes import with_size
from modelbuild.graph.structure import Value

# Each takes the first operand's encoding, the operands and, by keyword, the attributes.
_AFTER: OpTable[str, Callable[..., Encoding | None]] = OpTable()


def encoding_after(
    op: str, operands: Sequence[Value], attrs: Mapping[str, Any], result: Value, position: int
) -> Encoding | None:
    """Returns the encoding of a result, which is at `position` among the operator's."""
    x, *others = reversed(operands) if op == "Mul" and operands[0].encoding is None else operands
    if not (result.is_float and result.size):
        return None
    if op == "Cast" and x.element in (np.int8, np.uint8) and x.rank > 1:
        return Encoding.of(x.element.name, x.dims)
    if x.encoding is None or (op in ("Mul", "Div", "Sub") and result.dims != x.dims):
        return None
    if op == "Split":
        start = sum(attrs["sizes"][:position])
        return x.encoding.taken(attrs["axis"], np.arange(start, start + attrs["sizes"][position]))
    encoding = _AFTER[op](x.encoding, x, *others, **attrs) if op in _AFTER else None
    return encoding if encoding and encoding.scale.size < result.size else None  # else it would save nothing


_AFTER.register("Identity", "Cast")(lambda encoding, x, **_: encoding)
_AFTER.register("Transpose")(lambda encoding, x, perm: encoding.transposed(perm))
_AFTER.register("Reshape")(lambda encoding, x, shape: encoding.reshaped(x.dims, shape))
_AFTER.register("Mul")(lambda encoding, x, factors: encoding.scaled(factors.array))


@_AFTER.register("Div")
def _div(encoding: Encoding, x: Value, divisors: Value) -> Encoding | None:
    return encoding.scaled(1 / divisors.array.astype(np.float64)) if divisors.array.all() else None


@_AFTER.register("Sub")
def _sub(encoding: Encoding, x: Value, origins: Value) -> Encoding | None:
    """Takes whole numbers that are subtracted from plain 8-bit values for their zero points."""
    is_plain = encoding.bits == 8 and encoding.scale.size == 1 and encoding.scale == 1 and not encoding.zero_point
    if not is_plain:
        return None
    bounds = np.iinfo(encoding.element)
    are_held = np.array_equal(np.clip(np.rint(origins.array), bounds.min, bounds.max), origins.array)
    return Encoding.of(encoding.element, x.dims, 1, origins.array) if are_held else None


@_AFTER.register("Slice")
def _slice(encoding: Encoding, x: Value, *, axes: Shape, starts: Shape, ends: Shape, steps: Shape) -> Encoding | None:
    part: Encoding | None = encoding
    for axis, cut in zip(axes, map(slice, starts, ends, steps), strict=True):
        part = part and part.taken(axis, np.arange(x.dims[axis])[cut])
    return part


@_AFTER.register("Gather")
def _gather(encoding: Encoding, x: Value, indices: Value, *, axis: int) -> Encoding | None:
    listed = encoding.taken(axis, indices.array.ravel() % x.dims[axis])
    dims = (*x.dims[:axis], *indices.dims, *x.dims[axis + 1 :])
    return listed and listed.reshaped(with_size(x.dims, axis, indices.size), dims)


@_AFTER.register("Concat")
def _concat(first: Encoding, *parts: Value, axis: int) -> Encoding | None:
    """Joins encodings of one kind. Where they differ, the result has parameters for each index along the axis."""
    encodings = [part.encoding for part in parts if part.encoding]
    kinds = {(each.element, each.blocks, each.dynamic, with_size(each.scale.shape, axis, 1)) for each in encodings}
    if len(encodings) < len(parts) or len(kinds) > 1 or first.blocks[axis] > 1:
        return None
    alike = all(np.array_equal((e.scale, e.zero_point), (first.scale, first.zero_point)) for e in encodings)
    if alike and axis not in first.axes:
        return first
    shapes = [with_size(first.scale.shape, axis, part.dims[axis]) for part in parts]
    scale, zero_point = (
        np.concatenate(
            [np.broadcast_to(getattr(e, field), shape) for e, shape in zip(encodings, shapes, strict=True)], axis
        )
        for field in ("scale", "zero_point")
    )
    return replace(first, scale=scale, zero_point=zero_point)
