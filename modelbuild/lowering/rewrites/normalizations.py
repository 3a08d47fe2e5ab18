"""Normalisations and running sums from reductions and elementwise operators."""

import math

import numpy as np

from modelbuild.base.arrays import Shape
from modelbuild.base.errors import require
from modelbuild.graph import Builder, Value, decompositions
from modelbuild.graph.shapes import fixed_size
from modelbuild.lowering.rewrites.standard import standard


@standard("BatchNormalization")
def batch_norm_by_mul_add(g: Builder, x: Value, scale: Value, shift: Value) -> Value:
    spread = (1, 1, 1, scale.size) if g.graph.channels_last else (1, scale.size, 1, 1)
    return g.Add(g.Mul(x, g.Reshape(scale, shape=spread)), g.Reshape(shift, shape=spread))


@standard("InstanceNormalization")
def instance_norm_by_moments(g: Builder, x: Value, scale: Value, shift: Value, *, epsilon: float) -> Value:
    axes = (1, 2) if g.graph.channels_last else (2, 3)
    return g.BatchNormalization(decompositions.standardize(g, x, axes, epsilon), scale, shift)


@standard("LayerNormalization")
def layer_norm_by_moments(g: Builder, x: Value, scale: Value, shift: Value, *, axis: int, epsilon: float) -> Value:
    return g.Add(g.Mul(decompositions.standardize(g, x, range(axis, x.rank), epsilon), scale), shift)


@standard("LRN")
def lrn_by_convolution(g: Builder, x: Value, *, size: int, alpha: float, beta: float, bias: float) -> Value:
    channels = np.arange(x.dims[1])
    offsets = channels - channels[:, None]
    band = ((offsets >= -((size - 1) // 2)) & (offsets <= size // 2)) * (alpha / size)
    return g.Mul(x, g.Pow(g.Conv(g.Mul(x, x), band[..., None, None], np.full(len(channels), bias)), -beta))


@standard("Softmax")
def softmax_by_exp(g: Builder, x: Value, *, axis: int) -> Value:
    powers = g.Exp(g.Sub(x, g.ReduceMax(x, axes=[axis])))
    return g.Div(powers, g.ReduceSum(powers, axes=[axis]))


@standard("LogSoftmax")
def log_softmax_by_log(g: Builder, x: Value, *, axis: int) -> Value:
    shifted = g.Sub(x, g.ReduceMax(x, axes=[axis]))
    return g.Sub(shifted, g.Log(g.ReduceSum(g.Exp(shifted), axes=[axis])))


@standard("ReduceSum")
def sum_by_mean(g: Builder, x: Value, *, axes: Shape) -> Value:
    require(x.is_float, "a sum of integers cannot be made from their mean")
    count = math.prod(fixed_size(x.dims, axis) for axis in axes)
    return g.Mul(g.ReduceMean(x, axes=axes), count)


@standard("CumSum")
def cumulative_sum_by_dense(g: Builder, x: Value, *, axis: int, exclusive: bool, reverse: bool) -> Value:
    triangle = np.tri(fixed_size(x.dims, axis), k=-exclusive)
    rows = decompositions.move_axis(g, g.Cast(x, to="float32"), axis, -1)
    sums = decompositions.dense(g, rows, g.constant(triangle.T if reverse else triangle))
    return g.Cast(decompositions.move_axis(g, sums, -1, axis), to=x.element)
