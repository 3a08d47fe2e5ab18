"""Requantizing, arithmetic and activations."""

import math
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.formats.mace.format import DataType
from modelbuild.graph import Builder, Value
from modelbuild.graph.folding import FOLDABLE
from modelbuild.lowering.rewrites.standard import STANDARD
from modelbuild.targets.hexagon.emitter import ranges
from modelbuild.targets.hexagon.emitter.emission import LARGEST_GAIN, Emission, emits
from modelbuild.targets.hexagon.emitter.layers import affine, with_depth
from modelbuild.targets.hexagon.legalize import TABULATED
from modelbuild.targets.hexagon.net import Plain, QuantizedTensor
from modelbuild.targets.hexagon.nnlib import Range
from modelbuild.targets.hexagon.rewrites import varying_axes


@emits("FakeQuantize")
def fake_quantize(e: Emission, x: Value, **_: float) -> QuantizedTensor:
    """Quantizes or requantizes, though most operators give the wanted range themselves.

    An input never does: its range is measured on each run, and a black frame's is so fine that a bias would overflow.
    """
    if isinstance(e.held.get(x), Plain):
        floats = e.floats(x)
        if floats not in e.net.inputs.values():  # Quantize saturates only up to a point, which a mask passes
            floats = e.plain_op("Clamp_f", floats.shape, x=floats, low=e.out.min, high=e.out.max)
        return e.op("Quantize", floats.shape, x=floats, out=e.out)
    return e.requantized(e.tensor(x), e.out)


@emits("Relu", "Clip")
def clip(e: Emission, x: Value, *, low: float = 0.0, high: float = math.inf) -> QuantizedTensor:
    # Never nnlib's Relu, which prepare folds into a range that a Concat may then widen.
    return _clamped(e, e.tensor(x), low, high)


def _clamped(e: Emission, x: QuantizedTensor, low: float, high: float) -> QuantizedTensor:
    x = e.requantized(x, ends := e.out)
    if low < ends.min + ends.scale / 2 and high > ends.max - ends.scale / 2:
        return x
    return e.op("QuantizedClamp_8", x.shape, x=x, low=max(low, ends.min), high=min(high, ends.max))


def _by_depth(e: Emission, constant: Value, other: Value) -> bool:
    """Tells whether an operand is one constant number, or one for each entry of the other's last axis."""
    rank = len(e.dims)
    return constant.is_constant and other.dims == e.dims and varying_axes(constant, rank) in ([], [rank - 1])


def _entries(constant: Value) -> Array | float:
    return constant.array.ravel() if constant.scalar is None else constant.scalar


@emits("Add", "Sub")
def add(e: Emission, a: Value, b: Value) -> QuantizedTensor:
    sign = 1 if e.node.op_type == "Add" else -1
    if _by_depth(e, b, a):
        return affine(e, a, 1, sign * _entries(b))
    if _by_depth(e, a, b):
        return affine(e, b, sign, _entries(a))
    operator = "QuantizedAdd_8p8to8" if sign > 0 else "QuantizedSub_8p8to8"
    return e.op(operator, e.dims, a=e.shaped(a), b=e.shaped(b), out=e.out)


@emits("Mul")
def mul(e: Emission, a: Value, b: Value) -> QuantizedTensor:
    for x, factor in ((a, b), (b, a)):
        if _by_depth(e, factor, x):
            return _times(e, x, _entries(factor))
    return _product(e, e.dims, e.shaped(a), e.shaped(b))


def _times(e: Emission, x: Value, factors: Array | float) -> QuantizedTensor:
    if not (isinstance(factors, float) and factors > 0):
        return affine(e, x, factors, 0)
    # Copied even if the range is right: prepare traces a Concat's parts by their data, and would reset that range.
    product = e.scaled(e.tensor(x), factors)
    return e.op(
        "Requantize_8to8", product.shape, x=product, out=ranges.no_finer_than(product.scale / LARGEST_GAIN, e.out)
    )


def _product(e: Emission, dims: Shape, a: QuantizedTensor, b: QuantizedTensor) -> QuantizedTensor:
    out = ranges.no_finer_than(a.scale * b.scale * 1.01, e.out)  # a gain of 1 or more silently gives wrong numbers
    return e.op("QuantizedMul_8x8to8", dims, a=a, b=b, out=out)


@emits("Neg")
def neg(e: Emission, x: Value) -> QuantizedTensor:
    return affine(e, x, -1, 0)


@emits("Min", "Max")
def extreme(e: Emission, a: Value, b: Value) -> QuantizedTensor:
    # These kernels overflow on an input that is much coarser than the result, so they get both on its range.
    operator = "QuantizedMinimum_8" if e.node.op_type == "Min" else "QuantizedMaximum_8"
    return e.op(operator, e.dims, a=e.on(e.out, a), b=e.on(e.out, b), out=e.out)


@emits("PRelu")
def prelu(e: Emission, x: Value, slope: Value) -> QuantizedTensor:
    return _leaked(e, with_depth(e, x), _entries(slope))


@emits("LeakyRelu", "Abs")
def leaky_relu(e: Emission, x: Value, *, alpha: float = -1.0) -> QuantizedTensor:
    return _leaked(e, e.tensor(x), alpha)


def _leaked(e: Emission, x: QuantizedTensor, slopes: Array | float) -> QuantizedTensor:
    return e.op("QuantizedPRelu_8_V2", x.shape, x=x, slopes=e.constant(np.full(x.shape[3], slopes)), out=e.out)


def uint8_sigmoid(e: Emission, x: QuantizedTensor) -> QuantizedTensor:
    return e.op("QuantizedSigmoid_8", x.shape, x=x, gives=Range(0.0, 1.0))


@emits("Tanh")
def tanh(e: Emission, x: Value) -> QuantizedTensor:
    held = e.tensor(x)
    return e.op("QuantizedTanh_8", held.shape, x=held, gives=Range(-1.0, 128 / 127))


@emits("Swish")
def swish(e: Emission, x: Value) -> QuantizedTensor:
    held = e.tensor(x)
    return _product(e, held.shape, held, uint8_sigmoid(e, held))


@emits("HardSigmoid")
def hard_sigmoid(e: Emission, x: Value, *, alpha: float, beta: float) -> QuantizedTensor:
    return _clamped(e, affine(e, x, alpha, beta), 0.0, 1.0)


@emits("HardSwish")
def hard_swish(e: Emission, x: Value) -> QuantizedTensor:
    held = e.tensor(x)
    return e.op("QuantizedHardSwish_8", held.shape, x=held, out=e.out)


@emits(*TABULATED, "Pow", "Div")
def tabulated(e: Emission, *operands: Value, **attrs: Any) -> QuantizedTensor:
    """Computes any function of one tensor, as a table of its 256 results."""
    (x,) = (e.tensor(value) for value in operands if not value.is_constant)
    g, op = Builder(), e.node.op_type
    arguments = [value if value.is_constant else g.constant(ranges.levels(x.known_range)) for value in operands]
    results = g.apply(op, *arguments, **attrs)[0] if op in FOLDABLE else STANDARD[op](g, *arguments, **attrs)
    indices = e.plain_op("CastUInt8ToInt32", x.shape, DataType.INT32, values=x)
    table = e.constant(results.array.ravel(), e.out)
    return e.op("Gather_8", x.shape, indices=indices, table=table, axis=3, rank=4, gives=e.out)
