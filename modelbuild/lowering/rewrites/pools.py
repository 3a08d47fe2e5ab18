"""Pools in forms that more runtimes have."""

import math
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.graph import Builder, Value
from modelbuild.graph.intervals import of_type

_LOWEST = float(np.finfo(np.float32).min)


def _padded(g: Builder, x: Value, pads: Shape, value: float) -> Value:
    return g.Pad(x, pads=(0, 0, *pads[:2], 0, 0, *pads[2:]), value=value)


def _real_cells(x: Value, y: Value, *, kernel_shape: Shape, strides: Shape, pads: Shape, dilations: Shape) -> Array:
    """Returns how many cells of each window lie inside the input, as `[1, 1, H, W]`."""
    counts = []
    for axis in (0, 1):
        starts = np.arange(y.dims[2 + axis]) * strides[axis] - pads[axis]
        cells = starts[:, None] + np.arange(kernel_shape[axis]) * dilations[axis]
        counts.append(((cells >= 0) & (cells < x.dims[2 + axis])).sum(axis=1))
    return np.outer(counts[0], counts[1]).reshape(1, 1, *y.dims[2:])


def _without_padding_counted(g: Builder, x: Value, average: Value, **window: Shape) -> Value:
    correction = math.prod(window["kernel_shape"]) / _real_cells(x, average, **window)
    return average if (correction == 1).all() else g.Mul(average, correction)


def max_pads_to_pad(g: Builder, x: Value, *, pads: Shape, **_: Any) -> Value:
    """Builds a MaxPool without padding, after a Pad with a value that never wins."""
    return g.again(_padded(g, x, pads, _LOWEST), pads=None)


def average_pads_to_pad(g: Builder, x: Value, **window: Shape) -> Value:
    """Builds an AveragePool without padding, after a Pad with zeros, and scaled up where a window held some."""
    return _without_padding_counted(g, x, g.again(_padded(g, x, window["pads"], 0), pads=None), **window)


def average_by_conv(g: Builder, x: Value, *, kernel_shape: Shape, **attrs: Shape) -> Value:
    """Rewrites an AveragePool as a depthwise Conv."""
    channels = x.dims[1]
    kernel = np.full((channels, 1, *kernel_shape), 1 / math.prod(kernel_shape))
    average = g.Conv(x, kernel, np.zeros(channels), group=channels, **attrs)
    return _without_padding_counted(g, x, average, kernel_shape=kernel_shape, **attrs)


def max_by_slices(
    g: Builder, x: Value, *, kernel_shape: Shape, strides: Shape, pads: Shape, dilations: Shape, lowest: float = _LOWEST
) -> Value:
    """Rewrites a MaxPool as the maximum of a strided slice for each cell of its window."""
    padded = _padded(g, x, pads, max(lowest, of_type(x.element).low))
    spans = (np.array(g.replacing.result.dims[2:]) - 1) * strides + 1
    firsts = [np.multiply(cell, dilations) for cell in product(*map(range, kernel_shape))]
    return reduce(g.Max, [g.Slice(padded, axes=(2, 3), starts=at, ends=at + spans, steps=strides) for at in firsts])


def max_of_floats_by_slices(g: Builder, x: Value, **window: Any) -> Value:
    """Does the same where nothing is quantized, so that the padding can be minus infinity."""
    return max_by_slices(g, x, lowest=-math.inf, **window)
