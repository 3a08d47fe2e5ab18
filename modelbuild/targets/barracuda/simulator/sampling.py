"""Random layers. They draw from the right distributions, but not Unity's numbers."""

import zlib

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.targets.barracuda.model import Layer, Type
from modelbuild.targets.barracuda.simulator.axes import bounded, matrix
from modelbuild.targets.barracuda.simulator.table import simulates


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
