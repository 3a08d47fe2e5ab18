"""Quantizes floats to values and ranges that nnlib takes as they are."""

import math
from typing import NamedTuple

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.graph import QuantParams
from modelbuild.targets.hexagon.legalize import SCALE_SPREAD
from modelbuild.targets.hexagon.nnlib import Range

_SCALE_BITS = 16  # leaves room for a uint8's 8 in a float32


def range_of(scale: float, zero: int) -> Range:
    """Returns a range that is exact in float32. nnlib moves, or refuses, one whose zero point is no integer."""
    fraction, exponent = math.frexp(scale)
    scale = math.ldexp(round(fraction * 2**_SCALE_BITS), exponent - _SCALE_BITS)
    return Range(-zero * scale, (255 - zero) * scale)


def no_finer_than(scale: float, ends: Range) -> Range:
    """Widens the range about zero, if its own scale is smaller."""
    return ends if ends.scale >= scale else range_of(scale, ends.zero_point)


def alike(one: Range, other: Range) -> bool:
    return one.zero_point == other.zero_point and math.isclose(one.scale, other.scale, rel_tol=2.0**-_SCALE_BITS * 4)


def holding(values: Array) -> Range:
    """Returns the tightest range for a constant."""
    low, high = min(float(values.min()), 0), max(float(values.max()), 0)
    if low == high:
        return range_of(1, 0)
    zero = min(max(round(255 * low / (low - high)), low < 0), 255 - (high > 0))
    return range_of(max(-low / max(zero, 1), high / max(255 - zero, 1)), zero)


def quantize(values: Array, ends: Range) -> Array:
    """Rounds to the nearest uint8 values. What is no number, such as the root of a negative level, becomes zero."""
    rounded = np.rint(np.nan_to_num(values).astype(np.float64) / ends.scale)
    return np.asarray(np.clip(rounded + ends.zero_point, 0, 255), np.uint8)


def levels(ends: Range) -> Array:
    """Returns the float that each of the 256 quantized values stands for."""
    return (np.arange(256) - ends.zero_point) * ends.scale


class Filter(NamedTuple):
    values: Array
    range: Range
    scales: Array | None  # for each output channel, its scale over the range's


def quantized_filter(weights: Array, params: QuantParams | None, least_scales: Array, *, per_channel: bool) -> Filter:
    """Quantizes weights (outputs on axis 0) with their own parameters if nnlib can, or else symmetrically."""
    if params is None or not _fits(params, least_scales, per_channel):
        scales = np.maximum(np.abs(weights).reshape(len(weights), -1).max(axis=1) / 127, least_scales)
        scales = np.maximum(scales, scales.max() / (SCALE_SPREAD if per_channel else 1))
        params = QuantParams(scales.astype(np.float32), np.full(len(scales), 128, np.uint8), 0)
    return _filter(weights, params)


def _fits(params: QuantParams, least_scales: Array, per_channel: bool) -> bool:
    spread = float(params.scale.max() / params.scale.min())
    channels_fit = params.axis is None or (per_channel and params.axis == 0 and spread <= SCALE_SPREAD * 1.01)
    one_zero = params.zero_point.itemsize == 1 and not np.ptp(params.zero_point)
    return channels_fit and one_zero and bool((params.scale >= least_scales).all())


def _filter(weights: Array, params: QuantParams) -> Filter:
    found, zero = params.quantize(weights), int(params.zero_point.flat[0])
    if found.dtype == np.int8:
        found, zero = found.view(np.uint8) ^ 128, zero + 128
    scales = params.scale / params.scale.max()
    return Filter(found, range_of(float(params.scale.max()), zero), None if (scales == 1).all() else scales)
