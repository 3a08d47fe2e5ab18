"""Real numbers as codes and ranges that nnlib takes as they are."""

import math
from typing import NamedTuple

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.graph import QuantParams
from modelbuild.targets.hexagon.legalize import SCALE_SPREAD
from modelbuild.targets.hexagon.nnlib import Range

_STEP_BITS = 16  # leaves room for a code's 8 in a float32


def range_of(step: float, zero: int) -> Range:
    """A range whose ends are exact in float32. nnlib moves, or refuses, one in which zero is not on a code."""
    fraction, exponent = math.frexp(step)
    step = math.ldexp(round(fraction * 2**_STEP_BITS), exponent - _STEP_BITS)
    return Range(-zero * step, (255 - zero) * step)


def no_finer_than(step: float, ends: Range) -> Range:
    """The range, widened about zero if its own step is smaller."""
    return ends if ends.step >= step else range_of(step, ends.zero)


def alike(one: Range, other: Range) -> bool:
    return one.zero == other.zero and math.isclose(one.step, other.step, rel_tol=2.0**-_STEP_BITS * 4)


def holding(values: Array) -> Range:
    """The tightest range for a constant."""
    low, high = min(float(values.min()), 0), max(float(values.max()), 0)
    if low == high:
        return range_of(1, 0)
    zero = min(max(round(255 * low / (low - high)), low < 0), 255 - (high > 0))
    return range_of(max(-low / max(zero, 1), high / max(255 - zero, 1)), zero)


def codes(values: Array, ends: Range) -> Array:
    """The nearest codes. What is no number, such as the root of a negative level, becomes zero."""
    steps = np.rint(np.nan_to_num(values).astype(np.float64) / ends.step)
    return np.asarray(np.clip(steps + ends.zero, 0, 255), np.uint8)


def levels(ends: Range) -> Array:
    """What each of the 256 codes stands for."""
    return (np.arange(256) - ends.zero) * ends.step


class Filter(NamedTuple):
    codes: Array
    range: Range
    scales: Array | None  # for each output channel, its step over the range's


def coded_filter(weights: Array, quant_params: QuantParams | None, least_steps: Array, *, per_channel: bool) -> Filter:
    """Weights with their outputs on axis 0, on their own grid where nnlib can hold it, or else on a symmetric one."""
    if quant_params is None or not _fits(quant_params, least_steps, per_channel):
        steps = np.maximum(np.abs(weights).reshape(len(weights), -1).max(axis=1) / 127, least_steps)
        steps = np.maximum(steps, steps.max() / (SCALE_SPREAD if per_channel else 1))
        quant_params = QuantParams(steps.astype(np.float32), np.full(len(steps), 128, np.uint8), 0)
    return _filter(weights, quant_params)


def _fits(quant_params: QuantParams, least_steps: Array, per_channel: bool) -> bool:
    spread = float(quant_params.scale.max() / quant_params.scale.min())
    channels_fit = quant_params.axis is None or (
        per_channel and quant_params.axis == 0 and spread <= SCALE_SPREAD * 1.01
    )
    one_zero = quant_params.zero_point.itemsize == 1 and not np.ptp(quant_params.zero_point)
    return channels_fit and one_zero and bool((quant_params.scale >= least_steps).all())


def _filter(weights: Array, quant_params: QuantParams) -> Filter:
    found, zero = quant_params.quantize(weights), int(quant_params.zero_point.flat[0])
    if found.dtype == np.int8:
        found, zero = found.view(np.uint8) ^ 128, zero + 128
    scales = quant_params.scale / quant_params.scale.max()
    return Filter(found, range_of(float(quant_params.scale.max()), zero), None if (scales == 1).all() else scales)
