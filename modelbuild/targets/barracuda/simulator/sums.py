"""Sums that add one float32 after another, as Barracuda's do, so that a long one drifts."""

import numpy as np

from modelbuild.base.arrays import Array


def running_sum(x: Array, axis: int) -> Array:
    total: Array = x.cumsum(axis).take([-1], axis)
    return total


def running_mean(x: Array, axis: int) -> Array:
    mean: Array = running_sum(x, axis) / x.shape[axis]
    return mean


def softmax(x: Array, axis: int) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True))
    result: Array = powers / running_sum(powers, axis)
    return result


def log_softmax(x: Array, axis: int) -> Array:
    shifted = x - x.max(axis, keepdims=True)
    result: Array = shifted - np.log(running_sum(np.exp(shifted), axis))
    return result
