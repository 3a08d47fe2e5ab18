"""Normalisations."""

import math
from collections.abc import Sequence

import numpy as np

from modelbuild.base.errors import require, require_choice
from modelbuild.frontends.onnx.readers.table import reads
from modelbuild.graph import Builder, Value, decompositions
from modelbuild.graph.shapes import normal_axis

_TINY = float(np.finfo(np.float32).tiny)  # under a norm of zero, so that zeros stay zeros


def _from_channels(g: Builder, parameter: Value, x: Value) -> Value:
    """Returns a parameter whose first axis is the channels, shaped to broadcast against `x`."""
    return g.Reshape(parameter, shape=parameter.dims + (1,) * (x.rank - 1 - parameter.rank))


@reads("BatchNormalization")
def batch_normalization(
    g: Builder,
    x: Value,
    scale: Value,
    shift: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    output_count: int,
) -> Value:
    """Normalises for inference. `momentum` concerns only training, and the shapes tell what `spatial` does."""
    require(not training_mode and output_count == 1, "the node is in training mode. Export in evaluation mode")
    if x.rank > 1 and all(vector.is_constant and vector.rank == 1 for vector in (scale, shift, mean, variance)):
        statistics = {"mean": mean.array, "variance": variance.array, "scale": scale.array, "shift": shift.array}
        return decompositions.batch_norm(g, x, **statistics, epsilon=epsilon, axis=1)
    scale, shift, mean, variance = (_from_channels(g, parameter, x) for parameter in (scale, shift, mean, variance))
    return g.Add(g.Mul(g.Sub(x, mean), g.Div(scale, g.Sqrt(g.Add(variance, epsilon)))), shift)


@reads("ImageScaler")
def image_scaler(g: Builder, x: Value, *, scale: float = 1.0, bias: Sequence[float] = (0.0,)) -> Value:
    return decompositions.scale_shift(g, x, np.array(scale), np.array(bias))


@reads("InstanceNormalization")
def instance_normalization(g: Builder, x: Value, scale: Value, shift: Value, *, epsilon: float = 1e-5) -> Value:
    return decompositions.instance_norm(g, x, scale, shift, epsilon=epsilon)


@reads("GroupNormalization")
def group_normalization(
    g: Builder, x: Value, scale: Value, shift: Value, *, num_groups: int, epsilon: float = 1e-5, opset: int
) -> Value:
    """Normalises each group. The scale and the shift are per group before opset 21, and per channel since."""
    require(x.dims[1] % num_groups == 0, f"{x.dims[1]} channels do not divide into {num_groups} groups")
    groups = g.Reshape(x, shape=(x.dims[0], num_groups, x.dims[1] // num_groups, math.prod(x.dims[2:])))
    if opset < 21:
        return g.Reshape(g.InstanceNormalization(groups, scale, shift, epsilon=epsilon), shape=x.dims)
    normal = g.InstanceNormalization(groups, np.ones(num_groups), np.zeros(num_groups), epsilon=epsilon)
    return g.Add(g.Mul(g.Reshape(normal, shape=x.dims), _from_channels(g, scale, x)), _from_channels(g, shift, x))


@reads("LayerNormalization")
def layer_normalization(
    g: Builder,
    x: Value,
    scale: Value,
    shift: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    output_count: int,
) -> list[Value]:
    axis, shift = normal_axis(axis, x.rank), g.constant(0.0) if shift is None else shift
    dims = x.dims[axis:]
    if max(scale.rank, shift.rank) <= len(dims):
        scale, shift = decompositions.broadcast_to(g, scale, dims), decompositions.broadcast_to(g, shift, dims)
        y = g.LayerNormalization(x, scale, shift, axis=axis, epsilon=epsilon)
    else:
        y = g.LayerNormalization(x, np.ones(dims), np.zeros(dims), axis=axis, epsilon=epsilon)
        y = g.Add(g.Mul(y, scale), shift)
    if output_count == 1:
        return [y]
    mean = g.ReduceMean(x, axes=range(axis, x.rank))
    return [y, mean, g.Reciprocal(_root_mean_square(g, g.Sub(x, mean), axis, epsilon))]


@reads("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(
    g: Builder, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, output_count: int = 1
) -> list[Value]:
    root = _root_mean_square(g, x, normal_axis(axis, x.rank), epsilon)
    y = g.Mul(g.Div(x, root), scale)
    return [y] if output_count == 1 else [y, g.Reciprocal(root)]


def _root_mean_square(g: Builder, x: Value, axis: int, epsilon: float) -> Value:
    return g.Sqrt(g.Add(g.ReduceMean(g.Mul(x, x), axes=range(axis, x.rank)), epsilon))


@reads("LpNormalization")
def norm_normalization(g: Builder, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    require_choice("p", p, (1, 2))
    if p == 2:
        return g.L2Normalize(x, axes=[normal_axis(axis, x.rank)], epsilon=_TINY)
    return g.Div(x, g.Max(g.ReduceSum(g.Abs(x), axes=[axis]), _TINY))


@reads("LRN")
def lrn(g: Builder, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    image = g.Reshape(x, shape=(*x.dims[:2], math.prod(x.dims[2:-1]), math.prod(x.dims[2:][-1:])))
    return g.Reshape(g.LRN(image, size=size, alpha=alpha, beta=beta, bias=bias), shape=x.dims)
