"""Sums, minima and maxima that lose what Barracuda's do. A sum adds one float32 after another, so a long one drifts.

Burst's minima and maxima pass over a NaN, as `np.fmin` and `np.fmax` do. Plain comparisons give their second operand
if either is NaN, so a running extreme forgets all that came before a NaN.
"""

import numpy as np

from modelbuild.base.arrays import Array

LARGEST = np.finfo(np.float32).max


def clamp(x: Array, low: float, high: float) -> Array:
    """Clips to the bounds. NaN becomes `high`."""
    return np.asarray(np.fmax(np.fmin(x, high), low))


def reduce_max(x: Array, axis: int) -> Array:
    """Finds the maximum, starting from the lowest finite float, which minus infinity never replaces."""
    return np.asarray(np.fmax.reduce(x, axis, keepdims=True, initial=-LARGEST))


def reduce_min(x: Array, axis: int) -> Array:
    """Finds the minimum by a running comparison from the largest finite float, since Burst has no job for it."""
    return -running_max(-x, axis)


def running_max(x: Array, axis: int) -> Array:
    """Returns the maximum of what follows the last NaN along an axis, which is NaN if nothing does."""
    if not np.isnan(x).any():
        return reduce_max(x, axis)
    forgotten = np.flip(np.logical_or.accumulate(np.flip(np.isnan(x), axis), axis), axis)
    remembered = np.fmax.reduce(np.where(forgotten, np.nan, x), axis, keepdims=True)
    return np.where(forgotten.any(axis, keepdims=True), remembered, reduce_max(x, axis))


def first_max(x: Array, axis: int) -> Array:
    """Finds the maximum's position. Nothing compares above a leading NaN, and a later NaN above nothing."""
    found = np.where(np.isnan(x), -np.inf, x).argmax(axis, keepdims=True)
    return np.where(np.isnan(x.take([0], axis)), 0, found)


def running_sum(x: Array, axis: int) -> Array:
    return np.asarray(x.cumsum(axis).take([-1], axis))


def running_mean(x: Array, axis: int) -> Array:
    return np.asarray(running_sum(x, axis) / x.shape[axis])


def softmax(x: Array, axis: int) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return np.asarray(powers / running_sum(powers, axis))


def log_softmax(x: Array, axis: int) -> Array:
    shifted = x - x.max(axis, keepdims=True)
    return np.asarray(shifted - np.log(running_sum(np.exp(shifted), axis)))
