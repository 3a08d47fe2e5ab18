"""An array's elements in the order in which files hold them."""

import numpy as np

from modelbuild.base.arrays import Array

_COLLIDING_STRIDE = 256  # bytes: elements that lie a multiple of this apart compete for a few lines of the cache
_STRIP = 32  # columns, whose cache lines then all stay
_LEAST_ROWS = 128


def row_major(array: Array) -> Array:
    """Returns a C-contiguous array. A large transposed matrix is copied in strips, up to five times as fast."""
    if array.ndim != 2 or len(array) < _LEAST_ROWS or array.strides[1] % _COLLIDING_STRIDE:
        return np.asarray(array, order="C")
    copied = np.empty(array.shape, array.dtype)
    for first in range(0, array.shape[1], _STRIP):
        copied[:, first : first + _STRIP] = array[:, first : first + _STRIP]
    return copied


def flat_bytes(array: Array) -> Array:
    """Returns an array's bytes, with no copy if it is row-major already."""
    return row_major(array).reshape(-1).view(np.uint8)
