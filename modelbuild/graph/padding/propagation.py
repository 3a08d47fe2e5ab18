"""What each core operator does with a padded tensor. An operator that has no rule here is refused."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import numpy as np

from modelbuild.base.arrays import Shape
from modelbuild.base.errors import ModelError, require
from modelbuild.base.op_table import OpTable
from modelbuild.graph import Builder, Value
from modelbuild.graph.builder import as_values
from modelbuild.graph.padding import movement
from modelbuild.graph.padding.lengths import Length, Size, are_equal, as_scalar, bounds, combined, product
from modelbuild.graph.padding.tensors import TWO_AXES, Padded, agreed, filled, padded, plain, sizes_of
from modelbuild.graph.shapes import normal_axes, normal_axis, with_size
from modelbuild.graph.table import OPERATORS, OperatorKind

# Each takes a builder, the operator, the operands, of which at least one is padded, and the attributes.
_RULES: OpTable[str, Callable[..., Value | Sequence[Value]]] = OpTable()

_CHANGED = "it works along an axis whose length the data decides, and the padding would change its result"
_ON_EACH_IMAGE = (
    *("AntialiasedResize", "AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "DepthToSpace", "Gemm"),
    *("InstanceNormalization", "LRN", "MaxPool", "Resize", "SpaceToDepth"),
)
_TAKE_THE_LEAST = ("ArgMin", "ReduceMin")


def applied(g: Builder, op: str, operands: Sequence[Value], attrs: Mapping[str, Any]) -> Sequence[Value]:
    rule = _elementwise if OPERATORS[op].kind is OperatorKind.ELEMENTWISE else _RULES.get(op)
    if rule is None:
        raise ModelError(f"{op} cannot take a tensor whose length the data decides")
    return as_values(rule(g, op, *operands, **attrs))


def _alongside(g: Builder, op: str, x: Value, *parameters: Value, **attrs: Any) -> list[Value]:
    """Applies an operator that treats each entry of the padded axis alone, and leaves that axis in its place."""
    if not isinstance(x, Padded) or any(isinstance(value, Padded) for value in parameters):
        raise ModelError("the data decides the length of one of its parameters")
    return [padded(g, result, x.axis, x.length) for result in g.apply(op, x.whole, *parameters, **attrs)]


def _elementwise(g: Builder, op: str, *operands: Value, **attrs: Any) -> Value:
    rank, long = max(value.rank for value in operands), [value for value in operands if isinstance(value, Padded)]
    places = {value.axis - value.rank for value in long}
    require(len(places) == 1, TWO_AXES)
    place = places.pop()
    for value in operands:
        is_fixed = not isinstance(value, Padded) and value.rank >= -place and value.dims[place] != 1
        require(not is_fixed, f"the data decides the length of one operand, and that of {value} is fixed")
    length = reduce(partial(_broadcast_length, g), (value.length for value in long))
    wholes = [_stretched(g, value, length) if isinstance(value, Padded) else value for value in operands]
    if op == "Div" and isinstance(operands[1], Padded) and not operands[1].is_float:
        wholes[1] = filled(g, padded(g, wholes[1], operands[1].axis, length), 1)
    return padded(g, g.apply(op, *wholes, **attrs)[0], rank + place, length)


def _broadcast_length(g: Builder, a: Length, b: Length) -> Length:
    if are_equal(a, b):
        return a
    first = as_scalar(g, a)
    return Length(g.Where(g.Equal(first, 1), as_scalar(g, b), first), max(bounds(a)[1], bounds(b)[1]))


def _stretched(g: Builder, x: Padded, length: Length) -> Value:
    """Returns the whole tensor at the result's length. If that may differ, a single real entry broadcasts."""
    if are_equal(x.length, length):
        return plain(g, padded(g, x.whole, x.axis, length))
    last = g.Max(g.Sub(as_scalar(g, x.length), 1), 0)
    return g.Gather(x.whole, g.Min(last, np.arange(max(bounds(length)[1], 2))), axis=x.axis)


@_RULES.register(*_ON_EACH_IMAGE)
def _on_each_image(g: Builder, op: str, x: Value, *parameters: Value, **attrs: Any) -> list[Value]:
    require(not isinstance(x, Padded) or x.axis == 0, _CHANGED)
    return _alongside(g, op, x, *parameters, **attrs)


@_RULES.register("LayerNormalization")
def _layer_norm(g: Builder, op: str, x: Value, *parameters: Value, axis: int, **attrs: Any) -> list[Value]:
    require(not isinstance(x, Padded) or x.axis < normal_axis(axis, x.rank), _CHANGED)
    return _alongside(g, op, x, *parameters, axis=axis, **attrs)


@_RULES.register("MatMul")
def _matmul(g: Builder, op: str, a: Value, b: Value) -> Value:
    rank = max(a.rank, b.rank)
    if isinstance(a, Padded) and a.axis == a.rank - 2 and not isinstance(b, Padded):
        return padded(g, g.MatMul(a.whole, b), rank - 2, a.length)
    if isinstance(b, Padded) and b.axis == b.rank - 1 and not isinstance(a, Padded):
        return padded(g, g.MatMul(a, b.whole), rank - 1, b.length)
    if isinstance(a, Padded) and a.axis < a.rank - 2 and b.rank == 2 and not isinstance(b, Padded):
        return padded(g, g.MatMul(a.whole, b), a.axis, a.length)
    factors, _ = agreed(g, [a, b], [a.rank - 1, b.rank - 2])
    return g.MatMul(*(filled(g, factor, 0) for factor in factors))


@_RULES.register("OneHot")
def _one_hot(g: Builder, op: str, x: Padded, **attrs: Any) -> list[Value]:
    return _alongside(g, op, x, **attrs)


@_RULES.register("Split")
def _split(g: Builder, op: str, x: Padded, *, axis: int, **attrs: Any) -> list[Value]:
    require(x.axis != normal_axis(axis, x.rank), _CHANGED)
    return _alongside(g, op, x, axis=axis, **attrs)


@_RULES.register("Tile")
def _tile(g: Builder, op: str, x: Padded, *, repeats: Shape) -> list[Value]:
    require(len(repeats) != x.rank or repeats[x.axis] == 1, _CHANGED)
    return _alongside(g, op, x, repeats=repeats)


@_RULES.register("Pad")
def _pad(g: Builder, op: str, x: Padded, *, pads: Shape, **attrs: Any) -> list[Value]:
    require(not any(pads[x.axis :: x.rank]), _CHANGED)
    return _alongside(g, op, x, pads=pads, **attrs)


@_RULES.register("Slice")
def _slice(g: Builder, op: str, x: Padded, *, axes: Shape, starts: Shape, ends: Shape, steps: Shape = ()) -> Value:
    return movement.sliced(g, x, axes, starts, ends, steps)


@_RULES.register("Transpose")
def _transpose(g: Builder, op: str, x: Padded, *, perm: Shape) -> Value:
    whole = g.Transpose(x.whole, perm=perm)
    return padded(g, whole, [normal_axis(axis, x.rank) for axis in perm].index(x.axis), x.length)


@_RULES.register("Reshape")
def _regroup(g: Builder, op: str, x: Padded, *, shape: Shape) -> Value:
    """Follows a reshape that joins axes, or adds or drops those of size 1. Others need `movement.reshaped`."""
    before = math.prod(x.dims[: x.axis])
    starts = [axis for axis, size in enumerate(shape) if size > 1 and math.prod(shape[:axis]) == before]
    require(starts, _CHANGED)
    return movement.reshaped(g, x, with_size(tuple(shape), starts[0], -1))


@_RULES.register("Gather")
def _gather(g: Builder, op: str, x: Value, indices: Value, *, axis: int) -> Value:
    axis = normal_axis(axis, x.rank)
    picked = g.Gather(plain(g, x), movement.safe_indices(g, indices, sizes_of(x)[axis]), axis=axis)
    if isinstance(x, Padded) and x.axis != axis:
        require(not isinstance(indices, Padded), TWO_AXES)
        return padded(g, picked, x.axis + (indices.rank - 1) * (x.axis > axis), x.length)
    return padded(g, picked, axis + indices.axis, indices.length) if isinstance(indices, Padded) else picked


@_RULES.register("Concat")
def _concat(g: Builder, op: str, *parts: Value, axis: int) -> Value:
    first = next(part for part in parts if isinstance(part, Padded))
    axis = normal_axis(axis, first.rank)
    if first.axis != axis:
        alike, length = agreed(g, parts, [first.axis] * len(parts))
        return padded(g, g.Concat(*(plain(g, part) for part in alike), axis=axis), first.axis, length)
    require(all(part.axis == axis for part in parts if isinstance(part, Padded)), TWO_AXES)
    whole = g.Concat(*(plain(g, part) for part in parts), axis=axis)
    lengths = [sizes_of(part)[axis] for part in parts]
    ends: list[Size] = list(accumulate(lengths, partial(combined, g, "Add")))
    sources = positions = g.constant(np.arange(whole.dims[axis]))
    for part, length, end in zip(parts[:-1], lengths, ends, strict=False):  # what comes after a part skips its padding
        if isinstance(part, Padded):
            is_after = g.Cast(g.GreaterOrEqual(positions, as_scalar(g, end)), to=np.int64)
            sources = g.Add(sources, g.Mul(is_after, g.Sub(part.dims[axis], as_scalar(g, length))))
    if sources is not positions:
        whole = g.Gather(whole, g.Min(sources, whole.dims[axis] - 1), axis=axis)
    return padded(g, whole, axis, ends[-1])


@_RULES.register("ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceMean")
def _reduction(g: Builder, op: str, x: Padded, *, axes: Shape) -> Sequence[Value]:
    axes = normal_axes(axes, x.rank)
    if x.axis not in axes:
        return _alongside(g, op, x, axes=axes)
    if op == "ReduceMean":
        terms = product(g, (sizes_of(x)[axis] for axis in axes))
        count = g.Max(as_scalar(g, terms), 1)  # onnxruntime's mean of nothing is 0
        return [g.Div(g.ReduceSum(x, axes=axes), g.Cast(count, to=x.element))]
    neutral = {"ReduceSum": 0, "ReduceProd": 1}.get(op, _worst(x, largest=op not in _TAKE_THE_LEAST))
    return g.apply(op, filled(g, x, neutral), axes=axes)


@_RULES.register("ArgMax", "ArgMin", "TopK", "Softmax", "LogSoftmax", "CumSum")
def _along_one_axis(g: Builder, op: str, x: Padded, *, axis: int, **attrs: Any) -> Sequence[Value]:
    """Fills the padding with what cannot win or count. It comes last, so it also loses a tie."""
    if x.axis != normal_axis(axis, x.rank):
        return _alongside(g, op, x, axis=axis, **attrs)
    require(not attrs.get("select_last_index"), _CHANGED)
    filler = 0 if op == "CumSum" else _worst(x, largest=attrs.get("largest", op not in _TAKE_THE_LEAST))
    results = g.apply(op, filled(g, x, filler), axis=axis, **attrs)
    return results if op in ("ArgMax", "ArgMin", "TopK") else [padded(g, results[0], x.axis, x.length)]


def _worst(x: Value, *, largest: bool) -> float:
    if x.element.kind in "iu":
        return np.iinfo(x.element).min if largest else np.iinfo(x.element).max
    return (-math.inf if largest else math.inf) if x.is_float else not largest


@_RULES.register("RoiAlign")
def _roi_align(g: Builder, op: str, x: Value, boxes: Value, images: Value, **attrs: Any) -> Value:
    require(not isinstance(x, Padded), "the data decides a size of its image")
    lists, length = agreed(g, [boxes, images], [0, 0])
    return padded(g, g.RoiAlign(x, *(filled(g, entries, 0) for entries in lists), **attrs), 0, length)
