"""Probabilities and normalisations. Where nnlib's uint8 kernel is too rough, they run in float on the DSP."""

import math

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.graph import Node, Value
from modelbuild.targets.hexagon.emitter import ranges
from modelbuild.targets.hexagon.emitter.elementwise import uint8_sigmoid
from modelbuild.targets.hexagon.emitter.emission import Emission, emits
from modelbuild.targets.hexagon.emitter.layers import with_depth
from modelbuild.targets.hexagon.emitter.pooling import mean_over
from modelbuild.targets.hexagon.net import QuantizedTensor
from modelbuild.targets.hexagon.nnlib import INSTANCE_NORM_EPSILON, Range

IN_FLOAT = ("InstanceNormalization", "LayerNormalization", "LogSoftmax", "LRN")

_UNIT = Range(0.0, 1.0)
_MANY_CLASSES = 256  # an even share is then less than one step of 1/255
_COARSEST_LOGITS = 128  # nnlib's uint8 Softmax fails from a scale of 177
_MOST_SCORES = 1 << 14  # that are worth the scalar unit's time


def _only_leaves(value: Value) -> bool:
    """Tells whether probabilities go to the app and nowhere else, with no rounding but to their usual steps."""
    return all(_passes_on(node) and _only_leaves(node.result) for node in value.consumers)


def _passes_on(node: Node) -> bool:
    if node.op_type == "FakeQuantize":
        return ranges.alike(ranges.range_of(node.attrs["scale"], node.attrs["zero_point"]), _UNIT)
    return node.op_type in ("Identity", "Reshape", "Transpose")


def _scores(e: Emission, operator: str, x: QuantizedTensor) -> QuantizedTensor:
    """Quantizes probabilities up to the largest one, since a scale of 1/255 would round small ones to 0."""
    shares = e.plain_op(operator, x.shape, x=e.dequantized(x))
    return e.op("AutoQuantize", x.shape, x=shares, gives=_UNIT)  # at most; no consumer depends on the exact range


@emits("Sigmoid")
def sigmoid(e: Emission, x: Value) -> QuantizedTensor:
    if x.size <= _MOST_SCORES and _only_leaves(e.node.result):
        return _scores(e, "Sigmoid_f", e.tensor(x))
    return uint8_sigmoid(e, e.tensor(x))


@emits("Softmax")
def softmax(e: Emission, x: Value, **_: int) -> QuantizedTensor:
    rows = with_depth(e, x)
    if _MANY_CLASSES <= rows.shape[3] <= x.size <= _MOST_SCORES and _only_leaves(e.node.result):
        return _scores(e, "Softmax_f", rows)
    if rows.scale > _COARSEST_LOGITS:
        shares = e.plain_op("Softmax_f", rows.shape, x=e.dequantized(rows))
        return e.op("Quantize", rows.shape, x=shares, out=_UNIT)
    return e.op("QuantizedSoftmax_8", rows.shape, x=rows, gives=_UNIT)


@emits("LogSoftmax")
def log_softmax(e: Emission, x: Value, **_: int) -> QuantizedTensor:
    rows = with_depth(e, x)
    return e.op("Quantize", rows.shape, x=e.plain_op("LogSoftmax_f", rows.shape, x=e.dequantized(rows)), out=e.out)


@emits("LRN")
def lrn(e: Emission, x: Value, *, size: int, alpha: float, beta: float, bias: float) -> QuantizedTensor:
    window = np.full(size, size, np.float32)
    result = e.plain_op("LRN_f", e.dims, x=e.dequantized(e.shaped(x)), window=window, bias=bias, alpha=alpha, beta=beta)
    return e.op("Quantize", e.dims, x=result, out=e.out)


@emits("InstanceNormalization")
def instance_normalization(e: Emission, x: Value, scale: Value, shift: Value, *, epsilon: float) -> QuantizedTensor:
    return _normalized(e, e.shaped(x), scale.array, shift.array, epsilon)


@emits("LayerNormalization")
def layer_normalization(
    e: Emission, x: Value, scale: Value, shift: Value, *, epsilon: float, **_: int
) -> QuantizedTensor:
    """Computes an instance norm of images that have one row and one channel."""
    images = e.shaped(x, (x.size // scale.size, 1, scale.size, 1))
    return _normalized(e, images, scale.array.reshape(-1, 1), shift.array.reshape(-1, 1), epsilon)


def _normalized(e: Emission, x: QuantizedTensor, scale: Array, shift: Array, epsilon: float) -> QuantizedTensor:
    """Normalizes in float. The kernel's epsilon is fixed, so the input is scaled until that stands for the model's.

    Its variance is a difference of float32 sums, which for a flat image can be negative. Centring first prevents that.
    """
    x = e.scaled(x, math.sqrt(INSTANCE_NORM_EPSILON / max(epsilon, (x.scale * 1e-4) ** 2)))
    mean = e.reshaped(mean_over(e, x, 1, 2, x.known_range), (x.shape[0], 1, 1, x.shape[3]))
    centred = e.plain_op("Sub_f", x.shape, a=e.dequantized(x), b=e.dequantized(mean))
    standard = e.plain_op("InstanceNorm_f", x.shape, x=centred)
    result = e.plain_op("Add_f", x.shape, a=e.plain_op("Mul_f", x.shape, a=standard, b=scale), b=shift)
    return e.op("Quantize", x.shape, x=result, out=e.out)
