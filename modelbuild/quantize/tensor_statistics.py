"""What is known about the numbers in a tensor."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.frozen import frozen
from modelbuild.graph import Value
from modelbuild.quantize.exact import average, surplus_axes

_LEAST_DEVIATION = 1 / 32  # of the range, so that a channel that the samples never stirred still counts
NO_RANGE = 2.0**127  # the end of a measured range that held infinity or NaN. A lock has only finite numbers


@frozen
class TensorStatistics:
    """Four float64 arrays of one shape, which broadcasts to the tensor's. Most have an entry for each channel."""

    low: Array
    high: Array
    mean: Array
    deviation: Array

    @classmethod
    def of(cls, low: ArrayLike, high: ArrayLike, mean: ArrayLike = 0, deviation: ArrayLike = 0) -> Self:
        return cls(*np.broadcast_arrays(*(np.asarray(x, np.float64) for x in (low, high, mean, deviation))))

    @classmethod
    def between(cls, low: float, high: float, rank: int) -> Self:
        """Returns a range alone. Its mean is 0, which asks for no bias correction."""
        return cls.of(np.full((1,) * rank, low), high)

    @classmethod
    def unknown(cls, rank: int) -> Self:
        return cls.between(-math.inf, math.inf, rank)

    def __iter__(self) -> Iterator[Array]:
        return iter((self.low, self.high, self.mean, self.deviation))

    @property
    def dims(self) -> Shape:
        return self.low.shape

    @property
    def span(self) -> tuple[float, float]:
        """The range of the whole tensor."""
        return float(self.low.min()), float(self.high.max())

    @property
    def width(self) -> float:
        """Of the range that a uint8 tensor needs for it, which includes zero."""
        low, high = self.span
        return max(high, 0) - min(low, 0)

    @property
    def is_bounded(self) -> bool:
        return all(map(math.isfinite, self.span))

    @property
    def extent(self) -> Array:
        return np.asarray(np.maximum(np.abs(self.low), np.abs(self.high)))

    @property
    def variance(self) -> Array:
        """What to expect on inputs beyond the samples."""
        return np.asarray(np.square(self.deviation) + np.square((self.high - self.low) * _LEAST_DEVIATION))

    @property
    def power(self) -> Array:
        return np.asarray(self.variance + np.square(self.mean))

    def pooled(self, dims: Shape | None = None) -> Self:
        """Merges or repeats entries, to give exactly the shape `dims`, or a single entry."""
        dims = (1,) * len(self.dims) if dims is None else dims
        axes = surplus_axes(self.dims, dims)
        mean = average(self.mean, axes)
        deviation = np.sqrt(average(np.square(self.deviation) + np.square(self.mean - mean), axes))
        merged = (self.low.min(axes, keepdims=True), self.high.max(axes, keepdims=True), mean, deviation)
        return type(self)(*(np.broadcast_to(array, dims) for array in merged))

    def within(self, low: ArrayLike, high: ArrayLike) -> Self:
        """Cuts the range to these bounds, which have no more entries than it has."""
        return replace(self, low=np.clip(self.low, low, high), high=np.clip(self.high, low, high))

    def scaled(self, gains: Array | int) -> Self:
        """Returns the statistics after a product with positive numbers."""
        return self.of(*(array * gains for array in self))


StatisticsByValue: TypeAlias = Mapping[Value, TensorStatistics]
StatisticsByName: TypeAlias = dict[str, TensorStatistics]  # by tensor name
