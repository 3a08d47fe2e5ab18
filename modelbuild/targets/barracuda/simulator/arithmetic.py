"""Elementwise layers, reductions, normalisations and random layers."""

import zlib
from collections.abc import Callable
from functools import reduce

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.errors import require
from modelbuild.runtime.kernels.activations import neighbour_sums, standardize
from modelbuild.targets.barracuda.model import Layer, Type
from modelbuild.targets.barracuda.simulator import lossy
from modelbuild.targets.barracuda.simulator.axes import bounded, chosen_axis, image, matrix, vector
from modelbuild.targets.barracuda.simulator.table import simulates

_FOLDS: dict[Type, Callable[[Array, Array], Array]] = {
    Type.Add: np.add,
    Type.Sub: np.subtract,
    Type.Mul: np.multiply,
    Type.Div: np.divide,
    Type.Pow: np.power,
    Type.Min: np.fmin,
    Type.Max: np.fmax,
    Type.Mean: np.add,
}
_FIXED_ARITY: dict[Type, tuple[Callable[..., Array], int]] = {
    Type.Greater: (np.greater, 2),
    Type.GreaterEqual: (np.greater_equal, 2),
    Type.Less: (np.less, 2),
    Type.LessEqual: (np.less_equal, 2),
    Type.Equal: (np.equal, 2),
    Type.LogicalOr: (np.logical_or, 2),
    Type.LogicalAnd: (np.logical_and, 2),
    Type.LogicalXor: (np.logical_xor, 2),
    Type.LogicalNot: (np.logical_not, 1),
    Type.Sign: (lambda x: np.sign(np.nan_to_num(x)), 1),
    Type.Where: (np.where, 3),
}
_REDUCTIONS: dict[Type, Callable[[Array, int], Array]] = {
    Type.ReduceMax: lossy.reduce_max,
    Type.ReduceMean: lossy.running_mean,
    Type.ReduceMin: lossy.reduce_min,
    Type.ReduceProd: lambda x, axis: x.prod(axis, keepdims=True),
    Type.ReduceSum: lossy.running_sum,
}
_SMALLEST_FLOAT = 1e-45

BROADCASTING = (*_FOLDS, *_FIXED_ARITY)


def _broadcast(operands: tuple[Array, ...]) -> tuple[Array, ...]:
    bounded(np.broadcast_shapes(*(operand.shape for operand in operands)))
    return operands


@simulates(*_FOLDS)
def fold(layer: Layer, *operands: Array) -> Array:
    result = np.asarray(reduce(_FOLDS[layer.type], _broadcast(operands)))
    return result / len(operands) if layer.type is Type.Mean else result


@simulates(*_FIXED_ARITY)
def elementwise(layer: Layer, *operands: Array) -> Array:
    function, arity = _FIXED_ARITY[layer.type]
    require(len(operands) == arity, f"there are {len(operands)} operands, expected {arity}")
    return function(*_broadcast(operands))


@simulates(*_REDUCTIONS)
def reduction(layer: Layer, x: Array, *unused: Array) -> Array:
    # ML-Agents' converter leaves the axis as a second input, which Barracuda ignores.
    return _REDUCTIONS[layer.type](x, chosen_axis(layer))


@simulates(Type.ArgMax, Type.ArgMin)
def search(layer: Layer, x: Array) -> Array:
    return lossy.first_max(x if layer.type is Type.ArgMax else -x, chosen_axis(layer, last_by_default=False))


@simulates(Type.ScaleBias)
def scale_bias(layer: Layer, x: Array, scale: Array, bias: Array) -> Array:
    return np.asarray(x * vector(scale, x.shape[-1]) + vector(bias, x.shape[-1]))


@simulates(Type.Normalization)
def instance_normalization(layer: Layer, x: Array, scale: Array, bias: Array) -> Array:
    require(chosen_axis(layer) == 7, f"the axis is {layer.axis}, expected the channels (-1 or 7)")
    return scale_bias(layer, standardize(image(x), (1, 2), layer.beta or _SMALLEST_FLOAT), scale, bias)


@simulates(Type.LRN)
def local_response_normalization(layer: Layer, x: Array, bias: Array) -> Array:
    (size,) = bounded(layer.pool)
    channels = x.shape[-1]
    squares = neighbour_sums(x * x, min((size - 1) // 2, channels), min(size // 2, channels))
    return np.asarray(x / (bias.flat[0] + layer.alpha / size * squares) ** layer.beta)


# The random layers draw from the right distributions, but not Unity's numbers.
def _generator(layer: Layer) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(layer.name.encode()))


def noise_shape(layer: Layer, like: Array | None = None) -> Shape:
    return bounded(max(size, 1) for size in layer.pool or (() if like is None else like.shape))


@simulates(Type.RandomNormal, Type.RandomUniform)
def noise(layer: Layer, like: Array | None = None) -> Array:
    draw = _generator(layer).standard_normal if layer.type is Type.RandomNormal else _generator(layer).random
    return layer.beta + layer.alpha * draw(noise_shape(layer, like), dtype=np.float32)


@simulates(Type.Multinomial)
def multinomial(layer: Layer, logits: Array) -> Array:
    # The largest logit after Gumbel noise is a draw from the logits' softmax.
    (count,), (batch, classes) = layer.pool, matrix(logits).shape
    noisy = matrix(logits)[:, None] + _generator(layer).gumbel(size=bounded((batch, count, classes)))
    return np.asarray(noisy.argmax(2))
