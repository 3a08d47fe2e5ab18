"""Operators on float tensors, for the nodes that fall back from uint8. They run on the DSP's scalar unit."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.formats.mace.format import DataType
from modelbuild.graph import Value
from modelbuild.graph.shapes import with_size
from modelbuild.targets.hexagon.emitter.emission import Emission, emits_in_float
from modelbuild.targets.hexagon.emitter.movement import four_axes, kept_indices, slice_operands, tile_indices
from modelbuild.targets.hexagon.net import Plain
from modelbuild.targets.hexagon.nnlib import four_dimensional

_UNARY = ("Abs", "Neg", "Floor", "Ceil", "Round", "Sigmoid", "Tanh")
_BINARY = {"Add": "Add_f", "Sub": "Sub_f", "Mul": "Mul_f", "Min": "Minimum_f", "Max": "Maximum_f"}
_REDUCTIONS = {"ReduceSum": "Sum_f", "ReduceMean": "Sum_f", "ReduceMax": "Max_f", "ReduceMin": "Min_f"}
_LEAST_SQUARE = 2.0**-124  # keeps a square that underflows from becoming a division by zero
_LEAST_LOGGED = 2.0**-60
_LOG_EXPONENT = 2.0**-8


@emits_in_float(*_UNARY)
def unary(e: Emission, x: Value) -> Plain:
    return _unary(e, f"{e.node.op_type}_f", e.floats(x))


def _unary(e: Emission, operator: str, x: Plain) -> Plain:
    return e.plain_op(operator, x.shape, x=x)


@emits_in_float(*_BINARY)
def binary(e: Emission, a: Value, b: Value) -> Plain:
    return e.plain_op(_BINARY[e.node.op_type], e.dims, a=e.shaped_floats(a), b=e.shaped_floats(b))


def _times(e: Emission, x: Plain, factor: Plain | float) -> Plain:
    return e.plain_op("Mul_f", x.shape, a=x, b=factor)


@emits_in_float("Relu", "Clip")
def clip(e: Emission, x: Value, *, low: float = 0.0, high: float = math.inf) -> Plain:
    return _clamped(e, e.floats(x), low, high)


def _clamped(e: Emission, x: Plain, low: float, high: float) -> Plain:
    return e.plain_op("Clamp_f", x.shape, x=x, low=low, high=high)


@emits_in_float("BatchNormalization")
def batch_normalization(e: Emission, x: Value, scale: Value, shift: Value) -> Plain:
    return e.plain_op("Add_f", e.dims, a=_times(e, e.shaped_floats(x), e.floats(scale)), b=e.floats(shift))


@emits_in_float("Sign")
def sign(e: Emission, x: Value) -> Plain:
    # The least normal float32 times 2^126 is 1.
    return _clamped(e, _times(e, e.floats(x), 2.0**126), -1.0, 1.0)


def _truncated(e: Emission, x: Value) -> Plain:
    """Returns the integers of a Cast, which are held as floats."""
    floats = e.floats(x)
    return _unary(e, "CastInt32ToFloat32", e.plain_op("CastFloat32ToInt32", floats.shape, DataType.INT32, x=floats))


@emits_in_float("Reciprocal", "Sqrt")
def root(e: Emission, x: Value) -> Plain:
    return _power(e, e.floats(x), 0.5 if e.node.op_type == "Sqrt" else -1.0)


@emits_in_float("Div")
def div(e: Emission, number: Value, x: Value) -> Plain:
    return _times(e, _power(e, e.floats(x), -1.0), float(number.array.item()))


@emits_in_float("Pow")
def power(e: Emission, x: Value, exponent: Value) -> Plain:
    base, number = e.floats(x), float(exponent.array.item())
    return _power(e, base if number % 2 else _unary(e, "Abs_f", base), number)


def _power(e: Emission, x: Plain, exponent: float) -> Plain:
    """nnlib has no float division or power, but an LRN over one element is `x * (x * x) ** -beta`."""
    if exponent == 2:
        return _times(e, x, x)
    if exponent > 1:  # beta cannot be negative
        return _power(e, _power(e, x, -exponent), -1.0)
    window, beta = np.ones(1, np.float32), (1 - exponent) / 2
    return e.plain_op("LRN_f", x.shape, x=x, window=window, bias=_LEAST_SQUARE, alpha=1.0, beta=beta)


@emits_in_float("Log")
def log(e: Emission, x: Value) -> Plain:
    """Computes the slope of `x ** p` in `p` at 0, which is within 0.1% from 1e-8 to 1e8."""
    positive = _clamped(e, e.floats(x), _LEAST_LOGGED, math.inf)
    above, below = (_power(e, positive, exponent) for exponent in (_LOG_EXPONENT, -_LOG_EXPONENT))
    return _times(e, e.plain_op("Sub_f", above.shape, a=above, b=below), 0.5 / _LOG_EXPONENT)


@emits_in_float("Exp")
def exp(e: Emission, x: Value) -> Plain:
    """Computes the odds of a sigmoid."""
    logits = e.floats(x)
    against = _unary(e, "Sigmoid_f", _unary(e, "Neg_f", logits))
    return _times(e, _unary(e, "Sigmoid_f", logits), _power(e, against, -1.0))


@emits_in_float("Softmax", "LogSoftmax")
def softmax(e: Emission, x: Value, **_: int) -> Plain:
    return _unary(e, f"{e.node.op_type}_f", e.shaped_floats(x))


@emits_in_float(*_REDUCTIONS)
def reduction(e: Emission, x: Value, *, axes: Shape) -> Plain:
    places = [axis + 4 - x.rank for axis in axes]
    result = e.plain_op(_REDUCTIONS[e.node.op_type], e.dims, x=e.shaped_floats(x), axes=places)
    return _times(e, result, e.node.result.size / x.size) if e.node.op_type == "ReduceMean" else result


@emits_in_float("MatMul")
def matmul(e: Emission, a: Value, b: Value) -> Plain:
    # The kernel takes one matrix on the right, so a stack is multiplied matrix by matrix.
    left, right, dims = e.shaped_floats(a), e.shaped_floats(b), four_dimensional(e.dims)
    products = []
    for batch, row in product(*map(range, dims[:2])):
        kept = {0: range(batch, batch + 1), 1: range(row, row + 1)}
        one, other = (x if dims[:2] == (1, 1) else _sliced(e, x, kept) for x in (left, right))
        products.append(e.plain_op("MatMul_f", dims[2:], a=one, b=other))
    return _joined(e, products, 1, (len(products), *dims[2:]))


@emits_in_float("Concat")
def concat(e: Emission, *parts: Value, axis: int) -> Plain:
    return _joined(e, [e.shaped_floats(part) for part in parts], axis + 4 - len(e.dims), e.dims)


@emits_in_float("Pad")
def pad(e: Emission, x: Value, *, pads: Shape, value: float, **_: str) -> Plain:
    """nnlib's own pads only with zeros."""
    result = e.shaped_floats(x)
    for axis, amounts in enumerate(zip(pads[: x.rank], pads[x.rank :], strict=True), 4 - x.rank):
        fillers = [np.full(with_size(result.shape, axis, amount), value) for amount in amounts]
        before, after = ([e.net.floats(filler, f"{e.name}/padding")] if filler.size else [] for filler in fillers)
        dims = with_size(result.shape, axis, result.shape[axis] + sum(amounts))
        result = _joined(e, [*before, result, *after], axis, dims)
    return result


def _joined(e: Emission, parts: Sequence[Plain], axis: int, dims: Shape) -> Plain:
    return parts[0] if len(parts) == 1 else e.plain_op("Concat_f", dims, axis=axis, xs=list(parts))


@emits_in_float("Identity", "Reshape", "Cast")
def unchanged(e: Emission, x: Value, **_: Any) -> Plain:
    return _truncated(e, x) if x.is_float and not e.node.result.is_float else e.floats(x)


@emits_in_float("Transpose")
def transpose(e: Emission, x: Value, *, perm: Shape) -> Plain:
    return e.plain_op("Transpose_f", e.dims, x=e.shaped_floats(x), perm=four_axes(perm))


@emits_in_float("Slice")
def slice_(e: Emission, x: Value, **attrs: Shape) -> Plain:
    return _sliced(e, e.shaped_floats(x), kept_indices(x, **attrs))


def _sliced(e: Emission, x: Plain, kept: Mapping[int, range]) -> Plain:
    return e.plain_op("StridedSlice_f", x=x, **slice_operands(x.shape, kept))


@emits_in_float("Gather")
def gather(e: Emission, x: Value, indices: Value, *, axis: int) -> Plain:
    return _picked(e, e.shaped_floats(x), indices.array.ravel(), axis + 4 - x.rank)


@emits_in_float("Tile")
def tile(e: Emission, x: Value, *, repeats: Shape) -> Plain:
    result = e.shaped_floats(x)
    for axis, indices in tile_indices(result.shape, four_dimensional(repeats)):
        result = _picked(e, result, indices, axis)
    return result


def _picked(e: Emission, x: Plain, indices: Array, axis: int) -> Plain:
    dims = with_size(x.shape, axis, len(indices))
    return e.plain_op("Gather_f", dims, indices=indices.astype(np.int32), table=x, axis=axis, rank=1)
