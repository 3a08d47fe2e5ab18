"""Minima and maxima, which lose NaN and infinities as Barracuda's do.

Unity has two kinds. Burst's jobs pass over a NaN, as `np.fmin` and `np.fmax` do. Plain comparisons give their second
operand if either is NaN, so a running extreme forgets all that came before a NaN.
"""

import numpy as np

from modelbuild.base.arrays import Array

LARGEST = np.finfo(np.float32).max


def clamp(x: Array, low: float, high: float) -> Array:
    """NaN becomes `high`."""
    result: Array = np.fmax(np.fmin(x, high), low)
    return result


def reduce_max(x: Array, axis: int) -> Array:
    """It starts from the lowest finite float, which minus infinity never replaces."""
    result: Array = np.fmax.reduce(x, axis, keepdims=True, initial=-LARGEST)
    return result


def reduce_min(x: Array, axis: int) -> Array:
    """Burst has no job for it, so it is a running comparison that starts from the largest finite float."""
    return -running_max(-x, axis)


def running_max(x: Array, axis: int) -> Array:
    """The maximum of what follows the last NaN along an axis, which is NaN if nothing does."""
    if not np.isnan(x).any():
        return reduce_max(x, axis)
    forgotten = np.flip(np.logical_or.accumulate(np.flip(np.isnan(x), axis), axis), axis)
    remembered = np.fmax.reduce(np.where(forgotten, np.nan, x), axis, keepdims=True)
    return np.where(forgotten.any(axis, keepdims=True), remembered, reduce_max(x, axis))


def first_max(x: Array, axis: int) -> Array:
    """The position of the maximum. Nothing compares above a NaN in the first place, and a later NaN above nothing."""
    found = np.where(np.isnan(x), -np.inf, x).argmax(axis, keepdims=True)
    return np.where(np.isnan(x.take([0], axis)), 0, found)
