"""The values that a quantized tensor can take."""

from dataclasses import replace
from typing import Self

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.frozen import frozen_by_identity


@frozen_by_identity
class QuantParams:
    """Defines `float = scale * (quantized - zero_point)`. Quantized values have the zero point's type."""

    scale: Array  # float32: a scalar, or one entry for each index along `axis`
    zero_point: Array  # in the shape of `scale`
    axis: int | None = None

    def quantize(self, floats: Array) -> Array:
        bounds = np.iinfo(self.zero_point.dtype)
        steps = np.asarray(np.divide(floats, self._spread(self.scale, floats.ndim), dtype=np.float64))
        np.rint(steps, out=steps)
        steps += self._spread(self.zero_point, floats.ndim)
        return steps.clip(bounds.min, bounds.max, out=steps).astype(self.zero_point.dtype)

    def dequantize(self, quantized: Array) -> Array:
        steps = quantized.astype(np.result_type(quantized, self.zero_point, self.scale, np.float32))  # which is exact
        steps -= self._spread(self.zero_point, quantized.ndim)
        steps *= self._spread(self.scale, quantized.ndim)
        return np.asarray(steps, np.float32)

    def fake_quantize(self, floats: Array) -> Array:
        return self.dequantize(self.quantize(floats))

    def transposed(self, perm: Shape) -> Self:
        return self if self.axis is None else replace(self, axis=perm.index(self.axis))

    def reshaped(self, old: Shape, new: Shape) -> Self | None:
        """Returns the parameters of the reshaped tensor, if their axis survives."""
        if self.axis is None:
            return self
        before = np.prod(old[: self.axis])
        axes = (axis for axis, size in enumerate(new) if size == old[self.axis] and np.prod(new[:axis]) == before)
        return next((replace(self, axis=axis) for axis in axes), None)

    def _spread(self, entries: Array, rank: int) -> Array:
        return entries if self.axis is None else entries.reshape(-1, *[1] * (rank - self.axis - 1))
