"""Arithmetic with the same result on every CPU.

After the lock, numbers meet only +, -, *, / and square roots, which IEEE 754 fixes to the last bit, and sums in a fixed
order. `np.sum`, `@` and `**` promise none of that.
"""

from collections.abc import Iterable
from functools import reduce
from operator import iadd

import numpy as np

from modelbuild.base.arrays import Array, Shape

_MANY_SUMS = 256  # from which on it is quicker to advance them all together


def total(x: Array, axes: Iterable[int] | None = None) -> Array:
    """Returns the float64 sum along `axes`, which stay with size 1."""
    x = np.asarray(x, np.float64)
    for axis in range(x.ndim) if axes is None else axes:
        if x.shape[axis] > 1 and x.size >= _MANY_SUMS * x.shape[axis]:
            first, *others = np.moveaxis(x, axis, 0)
            x = np.expand_dims(reduce(iadd, others, first.copy("K")), axis)
        elif x.shape[axis] > 1:
            x = np.cumsum(x, axis).take([-1], axis)  # a running sum has only one order
    return x


def average(x: Array, axes: Iterable[int] | None = None) -> Array:
    summed = total(x, axes)
    return summed / (x.size // summed.size)


def totals_by(labels: Array, x: Array, count: int) -> Array:
    """Returns the sum of `x` for each label below `count`. It too adds in the order given."""
    labels, x = np.broadcast_arrays(labels, x)
    return np.bincount(labels.ravel(), x.ravel(), count)


def steadied(x: Array) -> Array:
    """Cuts to 12 bits, which hides the last bit of a maths library's `exp`."""
    fraction, exponent = np.frexp(x)
    return np.asarray(np.ldexp(np.rint(fraction * 4096) / 4096, exponent))


def surplus_axes(dims: Shape, wanted: Shape) -> Shape:
    """Returns the axes to reduce so that an array of `dims` broadcasts to `wanted`, of the same rank."""
    return tuple(axis for axis, (size, kept) in enumerate(zip(dims, wanted, strict=True)) if size != kept and size > 1)


def along(axis: int | None, dims: Shape) -> Shape:
    """Returns the shape of an array with one entry for each index along `axis`, or with a single entry."""
    return tuple(size if index == axis else 1 for index, size in enumerate(dims))


def ratio(a: Array, b: Array, otherwise: float = 0.0) -> Array:
    """Returns `a / b`, or `otherwise` where `b` is 0."""
    return np.asarray(np.divide(a, b, out=np.full(np.broadcast(a, b).shape, otherwise), where=b != 0))
