"""Normalisations that were written out in reductions and arithmetic."""

import math

import numpy as np

from modelbuild.base.arrays import Shape
from modelbuild.fusion.forms import could_be_images, over, x
from modelbuild.graph import Builder, Node, Value
from modelbuild.graph.patterns import Constant, Scalar, Wildcard, op
from modelbuild.graph.rules import fuses
from modelbuild.graph.shapes import inverse

_SMALLEST_NORMAL = float(np.finfo(np.float32).tiny)

axes, scale, shift = Wildcard("axes"), Constant("scale"), Constant("shift")

_mean = op.ReduceMean(x, axes=axes)
_centred = op.Sub(x, _mean)
_deviation = op.Sqrt(op.Add(op.ReduceMean(op.Mul(_centred, _centred), axes=axes), Scalar("epsilon")))
_gain = (  # named, so that the input and its mean are multiplied by the same
    op.Reciprocal(_deviation).named("gain")
    | op.Div(scale, _deviation).named("gain")
    | op.Mul(scale, op.Reciprocal(_deviation)).named("gain")
)
_offset = (
    op.Sub(shift, op.Mul(_mean, _gain)) | op.Mul(op.Neg(_mean), _gain) | op.Add(shift, op.Mul(op.Neg(_mean), _gain))
)


@fuses(
    over(_centred | op.Mul(_centred, scale), _deviation),
    op.Mul(_centred, _gain),
    op.Add(op.Mul(x, _gain), _offset),
)
def moments(
    g: Builder,
    x: Value,
    axes: Shape,
    epsilon: float,
    scale: Value | None = None,
    shift: Value | None = None,
    gain: Node | None = None,
) -> Value | None:
    """Fuses (x - mean) / sqrt(variance + epsilon) into an instance norm over an image, or a layer norm."""
    if (normalized := standardized(g, x, axes, epsilon)) is None:
        return None
    scaled = normalized if scale is None else g.Mul(normalized, scale)
    return scaled if shift is None else g.Add(scaled, shift)


def standardized(g: Builder, x: Value, axes: Shape, epsilon: float) -> Value | None:
    """Builds an instance norm or a layer norm with no scale or shift, if the axes suit either."""
    if could_be_images(x) and len(axes) == 2 and 0 not in axes:
        (channel,) = {1, 2, 3} - set(axes)
        perm, ones = (0, channel, *axes), np.ones(x.dims[channel])
        normalized = g.InstanceNormalization(g.Transpose(x, perm=perm), ones, 0 * ones, epsilon=epsilon)
        return g.Transpose(normalized, perm=inverse(perm))
    if axes == tuple(range(axes[0], x.rank)) and min(x.dims[axes[0] :]) > 0:
        ones = np.ones(x.dims[axes[0] :])
        return g.LayerNormalization(x, ones, 0 * ones, axis=axes[0], epsilon=epsilon)
    return None


_energy = op.ReduceSum(op.Mul(x, x), axes=axes)


@fuses(
    over(x, op.Sqrt(op.Clip(_energy, low=Wildcard("epsilon"), high=math.inf))),
    over(x, op.Clip(op.Sqrt(_energy), low=Wildcard("least_norm"), high=math.inf)),
)
def l2_norm(g: Builder, x: Value, axes: Shape, epsilon: float = 0.0, least_norm: float = 0.0) -> Value | None:
    """Fuses TensorFlow's x / sqrt(max(sum(x * x), epsilon)), and PyTorch's form with a floor under the root."""
    if least_norm > 0:
        epsilon = least_norm**2
        if epsilon < _SMALLEST_NORMAL:
            return None
    return g.L2Normalize(x, axes=axes, epsilon=max(epsilon, 0.0))


_powers = op.Exp(op.Sub(x, op.ReduceMax(x, axes=axes))), op.Exp(x)


@fuses(*(over(powers, op.ReduceSum(powers, axes=axes)) for powers in _powers))
def softmax(g: Builder, x: Value, axes: Shape) -> Value | None:
    """Fuses exp(x - max) / sum(exp(x - max)), all along one axis, or the same without the maximum."""
    return g.Softmax(x, axis=axes[0]) if len(axes) == 1 else None


RULES = (moments, l2_norm, softmax)
