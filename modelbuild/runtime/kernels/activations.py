"""Activations and normalisations that NumPy lacks, in forms that do not overflow."""

from collections.abc import Sequence

import numpy as np

from modelbuild.base.arrays import Array


def sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    return np.asarray(np.where(x < 0, small, 1) / (1 + small))


def leaky_relu(x: Array, slope: Array | float) -> Array:
    return np.where(x < 0, x * slope, x)


def softmax(x: Array, axis: int) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


def log_softmax(x: Array, axis: int) -> Array:
    shifted = x - x.max(axis, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)))


def standardize(x: Array, axes: Sequence[int], epsilon: float) -> Array:
    """Computes `(x - mean) / sqrt(variance + epsilon)` over `axes`."""
    centred = x - x.mean(tuple(axes), np.float64, keepdims=True).astype(x.dtype)
    variance = np.square(centred).mean(tuple(axes), np.float64, keepdims=True)
    return np.asarray(centred / np.sqrt(variance + epsilon).astype(x.dtype))


def neighbour_sums(x: Array, before: int, after: int) -> Array:
    """Computes each cell of the last axis plus its neighbours, as local response normalisation needs."""
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(before, after)])
    return sum((padded[..., shift : shift + x.shape[-1]] for shift in range(before + after + 1)), np.zeros_like(x))
