"""Scales and shifts, folded into the layer before them."""

from functools import partial

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.formats.row_major import row_major
from modelbuild.fusion.forms import could_be_images, x
from modelbuild.graph import Builder, Encoding, Node, Value, decompositions
from modelbuild.graph.patterns import Constant, op
from modelbuild.graph.rules import fuses
from modelbuild.graph.shapes import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, with_rank, with_size

weight, bias, amount = Constant("weight"), Constant("bias"), Constant("amount")

# Each of these ends in `weight` applied to something, plus `bias`.
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "BatchNormalization", "InstanceNormalization", "LayerNormalization")
_layer = op[_LAYERS](x, weight, bias).named("layer")
_arithmetic = op["Add", "Sub", "Mul", "Div"]


@fuses(op.MatMul(x, weight))
def dense(g: Builder, x: Value, weight: Value) -> Value | None:
    """Turns a product with a constant matrix into a dense layer, whatever the rank of its input."""
    if not x.is_float or weight.size != weight.dims[-2] * weight.dims[-1] or weight.rank > x.rank:
        return None
    return decompositions.dense(g, x, g.Transpose(g.Reshape(weight, shape=weight.dims[-2:]), perm=(1, 0)))


@fuses(op.BatchNormalization(_layer, Constant("scale"), Constant("shift")))
def batch_norm_after_layer(
    g: Builder, x: Value, weight: Value, bias: Value, layer: Node, scale: Value, shift: Value
) -> Value | None:
    """Folds a batch norm into new weights. Another layer that shares the old weights keeps them."""
    spread = (1, scale.size, 1, 1)
    return _folded(g, layer, scale.array.reshape(spread), shift.array.reshape(spread))


@fuses(_arithmetic(_layer, amount), op.Sub(amount, _layer))
def arithmetic_after_layer(
    g: Builder, x: Value, weight: Value, bias: Value, layer: Node, amount: Value
) -> Value | None:
    """Folds arithmetic with a per-channel constant, such as a bias, into the layer before it."""
    return _folded(g, layer, *_as_line(g.replacing, amount))


_two_steps = _arithmetic(_arithmetic(x, Constant("first")).named("inner"), amount)


@fuses(_two_steps)
def batch_norm(g: Builder, x: Value, first: Value, inner: Node, amount: Value) -> Value | None:
    """Fuses two steps of arithmetic on an image's channels, such as Mul then Add, into a batch norm."""
    vectors = _scale_and_shift(x, 1, (inner, first), (g.replacing, amount))
    return g.BatchNormalization(x, *vectors) if vectors else None


@fuses(_two_steps)
def batch_norm_on_last_axis(g: Builder, x: Value, first: Value, inner: Node, amount: Value) -> Value | None:
    """Does the same on NHWC, for graphs in which no spatial operator tells which axis holds the channels."""
    vectors = _scale_and_shift(x, 3, (inner, first), (g.replacing, amount))
    if not vectors:
        return None
    return g.Transpose(g.BatchNormalization(g.Transpose(x, perm=TO_CHANNELS_FIRST), *vectors), perm=TO_CHANNELS_LAST)


def _scale_and_shift(x: Value, axis: int, *steps: tuple[Node, Value]) -> list[Array]:
    """Returns two nodes with constants as a scale and a shift along one axis of an image, or else nothing."""
    if not could_be_images(x) or all(amount.size == 1 for _, amount in steps):
        return []
    (scale, shift), (later_scale, later_shift) = (_as_line(*step) for step in steps)
    with np.errstate(all="ignore"):
        channels = with_size((1, 1, 1, 1), axis, x.dims[axis])
        vectors = _per_channel(channels, scale * later_scale, shift * later_scale + later_shift)
    return [vector.ravel() for vector in vectors]


def _as_line(node: Node, amount: Value) -> tuple[Array, Array]:
    """Returns the scale and the shift of a node that has one constant operand."""
    number, one, zero = amount.array.astype(np.float64), np.ones(()), np.zeros(())
    with np.errstate(divide="ignore"):
        lines = {"Add": (one, number), "Sub": (one, -number), "Mul": (number, zero), "Div": (1 / number, zero)}
    return (-one, number) if node.op_type == "Sub" and node.operands[0] is amount else lines[node.op_type]


def _per_channel(channels: Shape, *arrays: Array) -> list[Array]:
    """Returns the arrays in the shape `channels`; or nothing, unless all are finite and broadcast to it."""
    for array in arrays:
        sizes = zip(with_rank(array.shape, len(channels)), channels, strict=False)
        if array.ndim > len(channels) or any(size not in (1, wanted) for size, wanted in sizes):
            return []
    return [np.full(channels, array) for array in arrays] if all(np.isfinite(a).all() for a in arrays) else []


def _folded(g: Builder, layer: Node, scale: Array, shift: Array) -> Value | None:
    x, weight, bias = layer.operands
    rank = layer.result.rank
    channels = with_rank(bias.dims, rank) if "axis" in layer.attrs else with_size((1,) * rank, 1, bias.size)
    vectors = _per_channel(channels, scale, shift)
    if not vectors or not x.is_float:
        return None
    scale, shift = (vector.reshape(bias.dims).astype(np.float64) for vector in vectors)
    if (scale != 1).any():
        if weight.quant_params:
            return None  # weights that arrived quantized keep their parameters
        groups = layer.attrs["group"] if layer.op_type == "ConvTranspose" else None
        scaled = partial(_scaled_outputs, weight.array, scale.astype(np.float32), groups)
        weight = g.deferred(weight.dims, scaled, encoding=_scaled_encoding(layer, scale))
    return g.repeat(layer, x, weight, bias.array * scale + shift)[0]


def _scaled_encoding(layer: Node, scale: Array) -> Encoding | None:
    weight, is_transposed = layer.operands[1], layer.op_type == "ConvTranspose"
    if weight.encoding is None or scale.ndim > 1 or (is_transposed and layer.attrs["group"] > 1):
        return None
    return weight.encoding.scaled(scale.reshape(with_size((1,) * weight.rank, int(is_transposed), scale.size)))


def _scaled_outputs(weight: Array, factors: Array, groups: int | None) -> Array:
    """Multiplies the weights of each output channel by its factor. Only a transposed convolution has `groups`."""
    if groups:
        by_group = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
        return np.reshape(by_group * factors.reshape(groups, 1, -1, 1), weight.shape)
    factors = factors.reshape(factors.shape + (1,) * (weight.ndim - factors.ndim))
    if weight.flags.c_contiguous:
        return np.asarray(weight * factors)
    scaled = row_major(weight)  # or writing the file would take a second copy
    return np.multiply(scaled, factors, out=scaled)


RULES = (dense, batch_norm_after_layer, arithmetic_after_layer, batch_norm)
