"""The discrete Fourier transform, as dense layers. A complex number is a last axis of two, and a real one of one."""

import math

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import require
from modelbuild.graph.builder import Builder, check_folded_size
from modelbuild.graph.decompositions import cut, dense, flatten, flip, move_axis, pad
from modelbuild.graph.shapes import fixed_size, normal_axis, shown
from modelbuild.graph.structure import Value

_LONGEST_WHOLE = 512  # a longer transform is split into shorter ones, so that its weights grow slowly


def dft(
    g: Builder, x: Value, *, axis: int, length: int | None = None, inverse: bool = False, onesided: bool = False
) -> Value:
    """Transforms along an axis, which is first cut or padded to `length`.

    With `onesided`, the spectrum has only the frequencies from 0 to `length / 2`, and the inverse is real.
    """
    require(x.rank > 1 and x.dims[-1] in (1, 2), f"the input has shape {shown(x.dims)}, expected a last size of 1 or 2")
    axis = normal_axis(axis, x.rank)
    require(axis < x.rank - 1, f"axis {axis} holds the real and imaginary parts, expected an earlier one")
    size, to_real = fixed_size(x.dims, axis), inverse and onesided
    length = (2 * size - 2 if to_real else size) if length is None else length
    require(length > 0, f"the length is {length}, expected at least 1")
    check_folded_size((length, 2), np.dtype(np.float64))
    half = length // 2 + 1
    moved = move_axis(g, cut(g, x, axis, 0, half if to_real else length), axis, -2)
    gains = np.full(moved.dims[-2], 1 / length if inverse else 1.0)
    if to_real:
        gains[1 : (length + 1) // 2] *= 2  # each of these stands for its mirror image too
    shape = (half if onesided and not inverse else length, 1 if to_real else 2)
    return move_axis(g, _transform(g, moved, gains, shape, length, 1 if inverse else -1), -2, axis)


def waves(rows: int, columns: int, length: int, sign: int) -> Array:
    """Returns the real and imaginary parts of `exp(sign * 2j * pi * row * column / length)`, along a middle axis."""
    check_folded_size((rows, 2, columns), np.dtype(np.float64))
    angles = 2 * np.pi / length * (np.outer(range(rows), range(columns)) % length)
    return np.stack([np.cos(angles), sign * np.sin(angles)], axis=1).round(12)  # so that a zero is zero on every CPU


def _transform(g: Builder, x: Value, gains: Array, shape: tuple[int, int], length: int, sign: int) -> Value:
    """Transforms `[..., samples, parts]`, each sample times its gain, and keeps `shape` of the result."""
    *batch, samples, parts = x.dims
    few = next(factor for factor in range(math.isqrt(length), 0, -1) if length % factor == 0)
    if length <= _LONGEST_WHOLE or few == 1:
        of_real = waves(shape[0], samples, length, sign) * gains
        of_imaginary = of_real[:, ::-1] * [[-1], [1]]
        weight = np.stack([of_real, of_imaginary][:parts], axis=-1)[:, : shape[1]]
        spectra = dense(g, flatten(g, x, -2), g.constant(weight.reshape(-1, samples * parts)))
        return g.Reshape(spectra, shape=(*batch, *shape))

    def along_columns(grid: Value) -> Value:
        count = grid.dims[1]
        return _transform(g, move_axis(g, grid, 1, 2), np.ones(count), (count, 2), count, sign)

    # Cooley and Tukey's step: transform the columns of a grid, turn each cell by an angle, and transform the rows.
    x = x if (gains == 1).all() else g.Mul(x, gains[:, None])
    x = pad(g, x, [0] * (2 * x.rank - 2) + [length - samples, 0])
    first = along_columns(g.Reshape(x, shape=(math.prod(batch), few, length // few, parts)))
    cos, sin = waves(length // few, few, length, sign).transpose(1, 0, 2)[..., None]
    second = along_columns(g.Add(g.Mul(first, cos), g.Mul(flip(g, first, 3), sin * [-1, 1])))
    spectra = g.Reshape(move_axis(g, second, 1, 2), shape=(*batch, length, 2))
    return g.Slice(spectra, axes=[-2, -1], starts=[0, 0], ends=shape)
