"""Resizing and rearranging NHWC images. Each runtime computes its own source positions and passes them in."""

import numpy as np

from modelbuild.base.arrays import Array


def nearest(x: Array, rows: Array, columns: Array) -> Array:
    """Pick whole-numbered source positions, clamped to the edges."""
    return x.take(rows.astype(np.intp), 1, mode="clip").take(columns.astype(np.intp), 2, mode="clip")


def bilinear(x: Array, rows: Array, columns: Array) -> Array:
    """Interpolate a float image at fractional source positions, clamped to the edges."""
    return _linear(_linear(x, columns, 2), rows, 1)


def weighted_taps(x: Array, indices: Array, weights: Array, axis: int) -> Array:
    """Position `i` of `axis` becomes the sum over `t` of `x[indices[t, i]] * weights[t, i]`. Indices are clamped."""
    trailing = (1,) * (x.ndim - axis - 1)
    terms = [
        x.take(index.astype(np.intp), axis, mode="clip") * weight.astype(x.dtype).reshape(-1, *trailing)
        for index, weight in zip(indices, weights, strict=True)
    ]
    total: Array = sum(terms[1:], terms[0])
    return total


def depth_to_space(x: Array, block: int, *, channels_outermost: bool = False) -> Array:
    """Channels are read as [row, column, C] (DCR), or with `channels_outermost` as [C, row, column] (CRD)."""
    batch, height, width, _ = x.shape
    if channels_outermost:
        blocks = x.reshape(batch, height, width, -1, block, block).transpose(0, 1, 4, 2, 5, 3)
    else:
        blocks = x.reshape(batch, height, width, block, block, -1).transpose(0, 1, 3, 2, 4, 5)
    return blocks.reshape(batch, height * block, width * block, -1)


def space_to_depth(x: Array, block: int) -> Array:
    """Channels are written as [row, column, C]."""
    batch, height, width, channels = x.shape
    blocks = x.reshape(batch, height // block, block, width // block, block, channels).transpose(0, 1, 3, 2, 4, 5)
    return blocks.reshape(batch, height // block, width // block, -1)


def _linear(x: Array, positions: Array, axis: int) -> Array:
    below = np.floor(positions)
    fraction = positions - below
    return weighted_taps(x, np.stack([below, below + 1]), np.stack([1 - fraction, fraction]), axis)
