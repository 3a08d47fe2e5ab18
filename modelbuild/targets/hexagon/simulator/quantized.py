"""Quantized tensors, and the ways in which nnlib settles on a range."""

import math

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.errors import ModelError, require
from modelbuild.base.frozen import frozen
from modelbuild.targets.hexagon.nnlib import Range

_NEARLY_WHOLE = 2.0**-14  # a zero point this near to an integer is left alone
_NARROWEST = 1e-18


@frozen
class Quantized:
    """Holds uint8 values with a zero point, or int32 values without one."""

    values: Array
    range: Range

    @property
    def shape(self) -> Shape:
        return tuple(self.values.shape)

    @property
    def scale(self) -> float:
        return self.range.scale if self.values.dtype == np.uint8 else (self.range.max - self.range.min) / 2**32

    @property
    def centred(self) -> Array:
        """The values less the zero point, as float64, in which their products add up exactly."""
        return np.subtract(self.values, self.range.zero_point if self.values.dtype == np.uint8 else 0, dtype=np.float64)

    @property
    def dequantized(self) -> Array:
        return self.centred * self.scale

    def with_values(self, values: Array) -> "Quantized":
        return Quantized(values, self.range)


def quantize(values: Array, onto: Range, unit: Array | float = 1.0) -> Quantized:
    """Rounds `values * unit` half up, and saturates."""
    require(onto.scale > 0, f"the output range {list(onto)} is empty")
    steps = values * (unit / onto.scale)
    steps += onto.zero_point + 0.5
    return Quantized(np.clip(steps, 0, 255, out=steps).astype(np.uint8), onto)


def quantize_to_fit(values: Array) -> Quantized:
    return quantize(values, measured(values))


def measured(values: Array) -> Range:
    return nudged(Range(float(values.min()), float(values.max())))


def nudged(given: Range) -> Range:
    """Widens a range to hold zero, then moves the one end that makes the zero point an integer at least cost."""
    low = np.float32(min(given.min, 0))
    high = np.maximum(np.float32(max(given.max, 0)), low + np.float32(_NARROWEST))
    zero = -low * (255 / (high - low))
    below = np.floor(zero)
    excess = zero - below
    if _NEARLY_WHOLE < excess < 1 - _NEARLY_WHOLE:
        if below > 0 and (below > 253 or (excess - 1) * low >= excess * high):
            high = low - 255 * low / below
        else:
            low = high * (below + 1) / (below - 254)
    return Range(float(low), float(high))


def fixed(given: Range) -> Range:
    """Rounds the zero point of a range that the file gives, keeping the end that is further from zero."""
    if not (math.isfinite(given.scale) and given.min <= 0 <= given.max and given.scale > 0):
        raise ModelError(f"the output range {list(given)} must be finite, hold 0 and not be empty")
    zero = -given.min / given.scale
    if abs(zero - given.zero_point) <= _NEARLY_WHOLE:
        return given
    if zero <= 63.75:
        return Range(given.max * given.zero_point / (given.zero_point - 255), given.max)
    if zero >= 192.25:
        return Range(given.min, given.min - 255 * given.min / given.zero_point)
    shift = (zero - given.zero_point) * given.scale
    return Range(given.min + shift, given.max + shift)


def quantize_input(x: Array) -> Quantized:
    """Follows the input node's fixed-point quantizer, to the bit. It measures its range anew on every run."""
    onto = measured(x)
    span = float((np.float32(onto.max) - np.float32(onto.min)) * np.float32(256 / 255))
    unit = 2.0 ** (math.frexp(span)[1] - 20)
    units = int(span / unit)
    offset = math.floor(-onto.min / unit) + (units >> 9)
    values = ((x.astype(np.float64) / unit).astype(np.int64) + offset) * ((2**32 - 1) // units) >> 24
    return Quantized(values.clip(0, 255).astype(np.uint8), onto)
