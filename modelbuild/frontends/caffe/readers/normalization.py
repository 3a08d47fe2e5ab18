"""Normalisations, and the layers that scale and shift."""

import numpy as np

from modelbuild.base.arrays import Shape
from modelbuild.base.errors import require, require_choice
from modelbuild.frontends.caffe.readers.table import learnt, reads
from modelbuild.graph import Builder, Value, decompositions
from modelbuild.graph.shapes import normal_axis, shown


@reads("BatchNorm")
def batch_norm(
    g: Builder,
    x: Value,
    *blobs: Value,
    eps: float = 1e-5,
    moving_average_fraction: float = 0.999,
    use_global_stats: bool = True,
) -> Value:
    """Normalises by the blobs, which are running sums of the mean and the variance, and the weight of those sums."""
    if not use_global_stats:
        return decompositions.standardize(g, x, [0, *range(2, x.rank)], float(eps))
    sums = learnt(g, blobs, x.dims[1:2], x.dims[1:2], ())
    means, variances, weight = (blob.array.astype(np.float64) for blob in sums)
    factor = 1 / weight if weight else 0
    return decompositions.batch_norm(g, x, mean=means * factor, variance=variances * factor, epsilon=eps)


def _covered(x: Value, axis: int, num_axes: int) -> Shape:
    """Returns the sizes of the axes that a learnt scale or bias runs along."""
    start = normal_axis(axis, x.rank)
    return x.dims[start : None if num_axes < 0 else start + num_axes]


def _aligned(g: Builder, x: Value, parameter: Value, axis: int) -> Value:
    """Returns a parameter whose axes are those of `x` from `axis` on, shaped to broadcast."""
    start = normal_axis(axis, x.rank) if parameter.rank else 0
    fits = x.dims[start : start + parameter.rank] == parameter.dims
    require(fits, f"{shown(parameter.dims)} does not match {shown(x.dims)} from axis {start} on")
    return g.Reshape(parameter, shape=(1,) * start + parameter.dims + (1,) * (x.rank - start - parameter.rank))


@reads("Scale")
def scale(
    g: Builder, x: Value, *others: Value, axis: int = 1, num_axes: int = 1, bias_term: bool = False, blob_count: int
) -> Value:
    """Multiplies by a second bottom, or else by a learnt scale."""
    if len(others) > blob_count:
        factor, *bias = [others[0], *learnt(g, others[1:], *[others[0].dims] * bias_term)]
    else:
        factor, *bias = learnt(g, others, *[_covered(x, axis, num_axes)] * (1 + bias_term))
    if factor.is_constant and factor.rank == 1 and bias:
        return decompositions.scale_shift(g, x, factor.array, bias[0].array, axis)
    scaled = g.Mul(x, _aligned(g, x, factor, axis))
    return g.Add(scaled, _aligned(g, x, bias[0], axis)) if bias else scaled


@reads("Bias")
def bias(g: Builder, x: Value, *others: Value, axis: int = 1, num_axes: int = 1, blob_count: int) -> Value:
    (shift,) = others if len(others) > blob_count else learnt(g, others, _covered(x, axis, num_axes))
    return g.Add(x, _aligned(g, x, shift, axis))


@reads("LRN")
def lrn(
    g: Builder,
    x: Value,
    *,
    local_size: int = 5,
    alpha: float = 1.0,
    beta: float = 0.75,
    k: float = 1.0,
    norm_region: str | int = "ACROSS_CHANNELS",
) -> Value:
    """Normalises across channels or within one. Within a channel, Caffe adds 1 whatever `k` is."""
    require(local_size % 2, f"local_size={local_size} is not odd")
    if norm_region in ("ACROSS_CHANNELS", 0):
        return g.LRN(x, size=local_size, alpha=alpha, beta=beta, bias=k)
    require_choice("norm_region", norm_region, ("WITHIN_CHANNEL", 1))
    kernel, pads = [local_size] * 2, [local_size // 2] * 4
    mean = decompositions.pool(g, "AveragePool", g.Mul(x, x), kernel_shape=kernel, pads=pads, count_include_pad=True)
    return g.Mul(x, g.Pow(g.Add(g.Mul(mean, float(alpha)), 1.0), -float(beta)))


@reads("MVN")
def mean_variance(
    g: Builder, x: Value, *, normalize_variance: bool = True, across_channels: bool = False, eps: float = 1e-9
) -> Value:
    axes = range(1 if across_channels else 2, x.rank)
    centred = g.Sub(x, g.ReduceMean(x, axes=axes))
    if not normalize_variance:
        return centred
    return g.Div(centred, g.Add(g.Sqrt(g.ReduceMean(g.Mul(centred, centred), axes=axes)), float(eps)))


@reads("Normalize")
def normalize(
    g: Builder, x: Value, *blobs: Value, across_spatial: bool = True, channel_shared: bool = True, eps: float = 1e-10
) -> Value:
    """Reads SSD's L2 normalisation, with a learnt scale."""
    (factor,) = learnt(g, blobs, () if channel_shared else x.dims[1:2])
    squares = g.ReduceSum(g.Mul(x, x), axes=range(1, x.rank) if across_spatial else [1])
    return g.Mul(g.Div(x, g.Sqrt(g.Add(squares, float(eps)))), _aligned(g, x, factor, 1))
