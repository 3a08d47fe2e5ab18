"""Resizing and rearranging NHWC images. Each runtime computes its own source positions and passes them in."""

import numpy as np

from modelbuild.base.arrays import Array


def nearest(x: Array, rows: Array, columns: Array) -> Array:
    """Picks whole-numbered source positions, clamped to the edges."""
    return x.take(rows.astype(np.intp), 1, mode="clip").take(columns.astype(np.intp), 2, mode="clip")


def bilinear(x: Array, rows: Array, columns: Array) -> Array:
    """Interpolates a float image at fractional source positions, clamped to the edges."""
    return _linear(_linear(x, columns, 2), rows, 1)


def weighted_taps(x: Array, indices: Array, weights: Array, axis: int) -> Array:
    """Makes position `i` of `axis` the sum over `t` of `x[indices[t, i]] * weights[t, i]`. Indices are clamped."""
    trailing = (1,) * (x.ndim - axis - 1)
    terms = [
        x.take(index.astype(np.intp), axis, mode="clip") * weight.astype(x.dtype).reshape(-1, *trailing)
        for index, weight in zip(indices, weights, strict=True)
    ]
    return np.asarray(sum(terms[1:], terms[0]))


def depth_to_space(x: Array, rows: int, columns: int, *, channels_outermost: bool = False) -> Array:
    """Reads the channels as [row, column, C] (DCR), or with `channels_outermost` as [C, row, column] (CRD)."""
    batch, height, width, _ = x.shape
    if channels_outermost:
        blocks = x.reshape(batch, height, width, -1, rows, columns).transpose(0, 1, 4, 2, 5, 3)
    else:
        blocks = x.reshape(batch, height, width, rows, columns, -1).transpose(0, 1, 3, 2, 4, 5)
    return blocks.reshape(batch, height * rows, width * columns, -1)


def space_to_depth(x: Array, rows: int, columns: int) -> Array:
    """Writes the channels as [row, column, C]."""
    blocks = _blocks(x, rows, columns).transpose(0, 1, 3, 2, 4, 5)
    return blocks.reshape(*blocks.shape[:3], -1)


def space_to_batch(x: Array, rows: int, columns: int) -> Array:
    blocks = _blocks(x, rows, columns).transpose(2, 4, 0, 1, 3, 5)
    return blocks.reshape(-1, *blocks.shape[3:])


def batch_to_space(x: Array, rows: int, columns: int) -> Array:
    _, height, width, channels = x.shape
    blocks = x.reshape(rows, columns, -1, height, width, channels).transpose(2, 3, 0, 4, 1, 5)
    return blocks.reshape(-1, height * rows, width * columns, channels)


def _blocks(x: Array, rows: int, columns: int) -> Array:
    return x.reshape(len(x), x.shape[1] // rows, rows, x.shape[2] // columns, columns, x.shape[3])


def _linear(x: Array, positions: Array, axis: int) -> Array:
    below = np.floor(positions)
    fraction = positions - below
    return weighted_taps(x, np.stack([below, below + 1]), np.stack([1 - fraction, fraction]), axis)
