"""Seeded random inputs, with structure at every scale as pictures and sounds have."""

from collections.abc import Iterator, Mapping
from itertools import cycle
from typing import Protocol, TypeAlias

import numpy as np
from numpy.random import Generator

from modelbuild.base.arrays import Array, Arrays, Shape
from modelbuild.base.frozen import frozen
from modelbuild.graph import Graph, Value
from modelbuild.graph.shapes import at_batch

_CONTRASTS = (1, 0.5, 1, 2, 0.25, 1, 0.5, 2)  # of each sample in turn
_MOST_CHANNELS = 4  # a longer axis may be space or time
_LANDMARK_SHARE = 0.25


class Distribution(Protocol):
    def draw(self, random: Generator, dims: Shape, contrast: float) -> Array: ...


Distributions: TypeAlias = Mapping[str, Distribution]  # for each input but the state


@frozen
class Around:
    """Floats with no bounds."""

    mean: float = 0
    deviation: float = 1

    def draw(self, random: Generator, dims: Shape, contrast: float) -> Array:
        return self.mean + self.deviation * contrast * _texture(random, dims)


@frozen
class Between:
    """Floats in a range. What would pass an end is reflected, since clipping would make ties."""

    low: float
    high: float
    clipped: bool = False  # for a quantized input, which has ties anyway

    def draw(self, random: Generator, dims: Shape, contrast: float) -> Array:
        width = self.high - self.low
        # Data gathers at the middle of its range, as pixels do, or near zero, as features and sparse pictures do.
        zero = min(max(-self.low / width, 0), 1)
        centre = zero + (0.5 - zero) * random.random()
        share = centre + contrast * _texture(random, dims) / 4
        if self.clipped and random.random() < 0.5:  # sparse, as digits and edges are
            share = np.clip(zero + 2 * (share - centre), 0, 1)
        return np.asarray(self.low + width * np.abs((share + 1) % 2 - 1))


@frozen
class Integers:
    """Whole numbers from `low` to `high`, with both ends and any `landmarks` far more often than by chance."""

    low: int
    high: int
    landmarks: tuple[int, ...] = ()

    def draw(self, random: Generator, dims: Shape, contrast: float) -> Array:
        special = random.choice([self.low, self.high, *self.landmarks], dims)
        return np.where(random.random(dims) < _LANDMARK_SHARE, special, random.integers(self.low, self.high + 1, dims))


def random_samples(graph: Graph, distributions: Distributions) -> Iterator[Arrays]:
    """Yields samples of batch 1, without end. State is left out."""
    random = np.random.default_rng(0)
    for contrast in cycle(_CONTRASTS):
        yield {
            v.label: np.asarray(distributions[v.label].draw(random, at_batch(v.dims, 1), contrast)).astype(v.element)
            for v in sampled_inputs(graph)
        }


def sampled_inputs(graph: Graph) -> list[Value]:
    return [value for value in graph.feeds if value.label not in graph.state]


def _texture(random: Generator, dims: Shape) -> Array:
    """Draws noise of variance 1. White noise alone would average out in the first pooling layers."""
    longest = max(dims, default=1)
    has_extent = longest > _MOST_CHANNELS and sum(size > 1 for size in dims) > 1
    octaves = range(longest.bit_length() - 2) if has_extent else ()
    *weights, white = np.sqrt(random.dirichlet(np.full(len(octaves) + 1, 0.5))).tolist()  # smooth, grainy or between
    total = white * random.standard_normal(dims, np.float32)
    for octave, weight in enumerate(weights):
        cells = [size if size <= _MOST_CHANNELS else min(size, 2 << octave) for size in dims]
        layer = weight * random.standard_normal(cells, np.float32)
        spread = [
            (np.arange(n) + random.integers(n)) * count // n % count for n, count in zip(dims, cells, strict=True)
        ]
        for axis in sorted(range(len(dims)), key=lambda axis: (dims[axis] > _MOST_CHANNELS, -axis)):
            layer = layer.take(spread[axis], axis)  # the largest copy comes last, and is of whole rows
        total += layer
    return np.asarray(total)
