"""Normalisations that were spelt out in reductions and arithmetic."""

import math

import numpy as np

from modelbuild.arrays import Shape
from modelbuild.fusion.forms import over, x
from modelbuild.graph import Builder, Value
from modelbuild.graph.patterns import Constant, Scalar, Wildcard, op
from modelbuild.graph.rules import fuses
from modelbuild.graph.shapes import inverse

axes, scale, shift = Wildcard("axes"), Constant("scale"), Constant("shift")

_mean = op.ReduceMean(x, axes=axes)
_centred = op.Sub(x, _mean)
_deviation = op.Sqrt(op.Add(op.ReduceMean(op.Mul(_centred, _centred), axes=axes), Scalar("epsilon")))
_gain = op.Reciprocal(_deviation) | over(scale, _deviation)
_offset = (
    op.Sub(shift, op.Mul(_mean, _gain)) | op.Mul(op.Neg(_mean), _gain) | op.Add(shift, op.Mul(op.Neg(_mean), _gain))
)


@fuses(
    over(_centred | op.Mul(_centred, scale), _deviation),
    op.Mul(_centred, _gain),
    op.Add(op.Mul(x, _gain), _offset),
)
def moments(
    g: Builder, x: Value, axes: Shape, epsilon: float, scale: Value | None = None, shift: Value | None = None
) -> Value | None:
    """(x - mean) / sqrt(variance + epsilon): an instance norm over an image, or a layer norm."""
    if x.rank == 4 and len(axes) == 2 and 0 not in axes:
        (channel,) = {1, 2, 3} - set(axes)
        perm, ones = (0, channel, *axes), np.ones(x.dims[channel])
        normalized = g.InstanceNormalization(g.Transpose(x, perm=perm), ones, 0 * ones, epsilon=epsilon)
        normalized = g.Transpose(normalized, perm=inverse(perm))
    elif axes == tuple(range(axes[0], x.rank)) and min(x.dims[axes[0] :]) > 0:
        ones = np.ones(x.dims[axes[0] :])
        normalized = g.LayerNormalization(x, ones, 0 * ones, axis=axes[0], epsilon=epsilon)
    else:
        return None
    scaled = normalized if scale is None else g.Mul(normalized, scale)
    return scaled if shift is None else g.Add(scaled, shift)


_energy = op.ReduceSum(op.Mul(x, x), axes=axes)


@fuses(
    over(x, op.Sqrt(op.Clip(_energy, low=Wildcard("epsilon"), high=math.inf))),
    over(x, op.Clip(op.Sqrt(_energy), low=Wildcard("least_norm"), high=math.inf)),
)
def l2_norm(g: Builder, x: Value, axes: Shape, epsilon: float = 0.0, least_norm: float = 0.0) -> Value:
    """x / sqrt(max(sum(x * x), epsilon)), as TensorFlow has it, or with a floor under the root, as PyTorch has."""
    return g.L2Normalize(x, axes=axes, epsilon=max(epsilon, max(least_norm, 0.0) ** 2))


_powers = op.Exp(op.Sub(x, op.ReduceMax(x, axes=axes)))


@fuses(over(_powers, op.ReduceSum(_powers, axes=axes)))
def softmax(g: Builder, x: Value, axes: Shape) -> Value | None:
    """exp(x - max) / sum(exp(x - max)), all along one axis."""
    return g.Softmax(x, axis=axes[0]) if len(axes) == 1 else None


RULES = (moments, l2_norm, softmax)
