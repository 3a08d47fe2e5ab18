"""Operators that combine many elements: products, reductions and normalisations."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import require
from modelbuild.formats.mace.format import DataFormat, DataType, Framework, Reduce
from modelbuild.runtime.kernels import activations, convolution
from modelbuild.targets.netdef.simulator import extremes
from modelbuild.targets.netdef.simulator.context import Ints, KernelContext, kernel
from modelbuild.targets.netdef.simulator.elementwise import NUMBERS, finish, per_channel


def _total(op: KernelContext, x: Array, axes: Ints, lanes: int = 1) -> Array:
    # The CPU adds one element after another in each lane, so a long sum drifts. The GPU adds in tiles.
    if op.on_gpu:
        return np.asarray(x.sum(axes, keepdims=True))
    dims = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    terms = np.moveaxis(x, sorted(axes), range(-len(axes), 0)).reshape(math.prod(dims), -1)
    rows = np.pad(terms, [(0, 0), (0, -terms.shape[1] % lanes)]).reshape(len(terms), -1, lanes)
    return np.reshape(rows.cumsum(1, x.dtype)[:, -1].sum(1, x.dtype), dims)


def _mean(op: KernelContext, x: Array, axes: Ints) -> Array:
    return _total(op, x, axes) / math.prod(x.shape[axis] for axis in axes)


_REDUCTIONS: Mapping[int, Callable[[KernelContext, Array, Ints], Array]] = {
    Reduce.MEAN: _mean,
    Reduce.MIN: lambda op, x, axes: extremes.along(op, np.fmin, x, axes),
    Reduce.MAX: lambda op, x, axes: extremes.along(op, np.fmax, x, axes),
    Reduce.PROD: lambda op, x, axes: x.prod(axes, keepdims=True),
    Reduce.SUM: _total,
}


@kernel("MatMul")
def matmul(
    op: KernelContext, a: Array, b: Array, bias: Array | None = None, *, transpose_a: int = 0, transpose_b: int = 0
) -> Array:
    require(min(a.ndim, b.ndim) >= 2, f"the operands have ranks {a.ndim} and {b.ndim}, expected 2 or more")
    require(a.shape[:-2] == b.shape[:-2] or 2 in (a.ndim, b.ndim), f"MACE cannot broadcast {a.shape} and {b.shape}")
    product = convolution.matmul(a.mT if transpose_a else a, b.mT if transpose_b else b)
    if bias is None:
        return product
    rows, columns = product.shape[-2:]
    require(columns > 1 or rows == 1 or transpose_a, "with one output column, it indexes the bias by row")
    return np.asarray(product + per_channel(bias, product))


@kernel("Reduce", takes=NUMBERS)
def reduce(op: KernelContext, x: Array, *, reduce_type: int = Reduce.MEAN, axis: Ints = (), keepdims: int = 0) -> Array:
    require(all(index > -x.ndim for index in axis), "an axis must be above minus the rank")
    axes = tuple({op.axis(index, x.ndim) for index in axis}) or tuple(range(x.ndim))
    reduced = [index in axes for index, size in enumerate(x.shape) if size > 1]
    require(np.count_nonzero(np.diff(reduced)) < 4, f"axes {axes} of {x.shape} make over four reduced and kept runs")
    result = _REDUCTIONS[Reduce(reduce_type)](op, x, axes)
    return result if keepdims else result.squeeze(axes)


@kernel("Cumsum")
def cumsum(op: KernelContext, x: Array, *, axis: int = 0, exclusive: int = 0, reverse: int = 0) -> Array:
    axis = op.axis(axis, x.ndim)
    terms = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
    if exclusive:
        terms = np.concatenate([np.zeros_like(terms[:1]), terms[:-1]])
    return np.moveaxis(terms.cumsum(0)[:: -1 if reverse else 1], 0, axis)


@kernel("ArgMax")
def argmax(
    op: KernelContext,
    x: Array,
    given: Array | None = None,
    *,
    axis: int = 0,
    argmin: int = 0,
    keepdims: int = 1,
    top_k: int = 1,
    out_val: int = 0,
    framework_type: int = Framework.TENSORFLOW,
) -> Array:
    caffe = framework_type == Framework.CAFFE
    require(not caffe or "axis" in op.arguments, "Caffe's form without an axis is not simulated")
    require(out_val or op.output_types == [DataType.INT32], f"output_type is {op.output_types}, expected int32")
    axis = range(x.ndim)[axis if given is None else int(given)]
    require(axis or x.size == len(x), "along axis 0 of a matrix, it reads the wrong cells")
    order = np.argsort(x, axis, kind="stable")  # so the maximum is the last of equals, and the minimum the first
    best = (order if argmin else np.flip(order, axis)).take(range(top_k), axis)
    result = np.take_along_axis(x, best, axis) if out_val else best
    return result if caffe or keepdims else result.squeeze(axis)


@kernel("Softmax")
def softmax(op: KernelContext, x: Array, *, use_log: int = 0, axis: int = 1) -> Array:
    require(x.ndim >= 2, f"the input has rank {x.ndim}, expected 2 or more")
    planar = op.remaps(x.ndim) or (x.ndim == 4 and op.tag == DataFormat.NCHW)
    along = 1 if planar and (axis == 1 or op.version == "1.0") else -1
    powers = np.exp(x - x.max(along, keepdims=True))
    shares: Array = powers / _total(op, powers, (along % x.ndim,), lanes=1 if along == 1 else 4)
    # MACE takes the logarithm of the finished softmax, which underflows where a stable form would not.
    return np.log(shares) if use_log else shares


@kernel("BatchNorm")
def batch_norm(
    op: KernelContext, x: Array, scale: Array, offset: Array, *moments: Array, epsilon: float = 1e-4
) -> Array:
    image = op.image(x)
    if moments:
        mean, variance = moments
        scale = scale / np.sqrt(variance + epsilon)
        offset = offset - mean * scale
    return finish(op, image * per_channel(scale, image), offset)


@kernel("InstanceNorm")
def instance_norm(op: KernelContext, x: Array, *parameters: Array, epsilon: float = 1e-4, affine: int = 0) -> Array:
    centred = op.image(x) - _mean(op, op.image(x), (1, 2))
    image = centred / np.sqrt(_mean(op, np.square(centred), (1, 2)) + epsilon)
    require(bool(affine) == bool(parameters), f"{affine=} does not match {len(parameters)} scale and offset inputs")
    scale, offset = parameters or (None, None)
    return finish(op, image if scale is None else image * per_channel(scale, image), offset)


@kernel("GroupNorm")
def group_norm(op: KernelContext, x: Array, *, group_num: int = 32, epsilon: float = 1e-5) -> Array:
    image = op.image(x)
    groups = image.reshape(*image.shape[:3], group_num, -1)
    return finish(op, activations.standardize(groups, (1, 2, 4), epsilon).reshape(image.shape))


@kernel("MVNorm")
def mean_variance_norm(
    op: KernelContext, x: Array, *, normalize_variance: int = 1, across_channels: int = 0, epsilon: float = 1e-9
) -> Array:
    image, axes = op.image(x), (1, 2, 3) if across_channels else (1, 2)
    centred = image - image.mean(axes, keepdims=True)
    return op.held(centred / (image.std(axes, keepdims=True) + epsilon) if normalize_variance else centred)


@kernel("LpNorm")
def lp_norm(op: KernelContext, x: Array, *, p: int = 2, axis: int = -1) -> Array:
    require(p in (1, 2), f"p is {p}, expected 1 or 2")
    norms = (np.abs(x) ** p).sum(tuple(range(x.ndim)[axis:]), keepdims=True) ** (1 / p)
    return np.asarray(x / (norms + 1e-6))


@kernel("LocalResponseNorm")
def local_response_norm(
    op: KernelContext, x: Array, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Array:
    image = op.image(x)
    energy = activations.neighbour_sums(np.square(image), depth_radius, depth_radius)
    return op.held(image * (bias + alpha * energy) ** -beta)


@kernel("SqrDiffMean")
def squared_difference_mean(op: KernelContext, x: Array, mean: Array) -> Array:
    return op.held(np.square(op.image(x) - op.image(mean)).mean((1, 2), keepdims=True))
