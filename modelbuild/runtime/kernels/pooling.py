"""Pooling of NHWC images. For ceil mode, add to the bottom and right pads."""

from functools import reduce

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.runtime.kernels.windows import NO_PADS, ONES, Pads, Pair, taps, windows


def max_pool(x: Array, kernel: Pair, strides: Pair = ONES, dilations: Pair = ONES, pads: Pads = NO_PADS) -> Array:
    # A window that lies wholly in the padding gives the type's lowest finite value.
    lowest = float(np.finfo(x.dtype).min) if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return _fold(np.maximum, windows(x, kernel, strides, dilations, pads, lowest))


def sum_pool(x: Array, kernel: Pair, strides: Pair = ONES, dilations: Pair = ONES, pads: Pads = NO_PADS) -> Array:
    """Sums each window. Integers are summed as int64."""
    return _fold(np.add, windows(x if x.dtype.kind == "f" else x.astype(np.int64), kernel, strides, dilations, pads))


def cell_counts(x: Array, kernel: Pair, strides: Pair = ONES, dilations: Pair = ONES, pads: Pads = NO_PADS) -> Array:
    """Returns how many unpadded cells each window covers, with shape [1, out H, out W, 1]."""
    return sum_pool(np.ones((1, *x.shape[1:3], 1), x.dtype), kernel, strides, dilations, pads)


def average_pool(x: Array, kernel: Pair, strides: Pair = ONES, dilations: Pair = ONES, pads: Pads = NO_PADS) -> Array:
    """Returns the mean of each window's unpadded cells."""
    mean: Array = sum_pool(x, kernel, strides, dilations, pads) / cell_counts(x, kernel, strides, dilations, pads)
    return mean


def _fold(operation: np.ufunc, view: Array) -> Array:
    # Loop in Python over whichever are fewer, the kernel's cells or (inside NumPy) the windows.
    if view.shape[1] * view.shape[2] >= view.shape[3] * view.shape[4]:
        return np.asarray(reduce(operation, taps(view)))
    # Cell after cell, as the runtimes go, so that a large window's sum drifts as theirs does.
    rows = np.moveaxis(view, 3, 0)
    folded = operation.accumulate(rows[0], axis=3)[:, :, :, -1:]
    for row in rows[1:]:
        folded = operation.accumulate(np.concatenate([folded, row], axis=3), axis=3)[:, :, :, -1:]
    return folded[:, :, :, 0]
