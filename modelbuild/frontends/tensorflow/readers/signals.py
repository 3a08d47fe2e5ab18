"""Fourier transforms along the last one, two or three axes."""

import numpy as np

from modelbuild.base.errors import require
from modelbuild.frontends.tensorflow.readers.table import Complex, integer, reads, vector
from modelbuild.graph import Builder, Value, check_folded_size, decompositions
from modelbuild.graph.fourier import dft
from modelbuild.graph.shapes import fixed_size


@reads("RFFT")
def real_transform(g: Builder, x: Value, length: Value) -> Complex:
    """Transforms a signal by a dense layer for each part. It is first cut to `length`, or padded with zeros."""
    period = integer(length)
    dims = (period // 2 + 1, min(period, fixed_size(x.dims, -1)))
    check_folded_size(dims, np.dtype(np.float64))
    frequencies, times = np.indices(dims, sparse=True)
    angles = frequencies * times % period * (-2 * np.pi / period)
    signal = decompositions.cut(g, x, -1, 0, period)
    return Complex(*(decompositions.dense(g, signal, g.constant(wave(angles))) for wave in (np.cos, np.sin)))


@reads("RFFT2D", "RFFT3D")
def real_transforms(g: Builder, x: Value, lengths: Value) -> Complex:
    pairs = decompositions.unsqueeze(g, x, [-1])
    for axis, length in reversed(_axes(x, lengths)):
        pairs = dft(g, pairs, axis=axis, length=length, onesided=axis == x.rank - 1)
    return _apart(g, pairs)


@reads("IRFFT", "IRFFT2D", "IRFFT3D")
def inverse_real_transforms(g: Builder, z: Complex, lengths: Value) -> Value:
    pairs = _paired(g, z)
    for axis, length in _axes(z.real, lengths):
        pairs = dft(g, pairs, axis=axis, length=length, inverse=True, onesided=axis == z.real.rank - 1)
    return decompositions.squeeze(g, pairs, [-1])


@reads("FFT", "FFT2D", "FFT3D", "IFFT", "IFFT2D", "IFFT3D")
def complex_transforms(g: Builder, z: Complex, *, op: str) -> Complex:
    pairs = _paired(g, z)
    for back in range(int(op[-2]) if op.endswith("D") else 1):
        pairs = dft(g, pairs, axis=-2 - back, inverse=op.startswith("I"))
    return _apart(g, pairs)


def _axes(x: Value, lengths: Value) -> list[tuple[int, int]]:
    """Returns each transformed axis with its length."""
    require(0 < lengths.size <= x.rank, f"fft_length has {lengths.size} entries, expected 1 to {x.rank}")
    return list(enumerate(vector(lengths), x.rank - lengths.size))


def _paired(g: Builder, z: Complex) -> Value:
    return decompositions.stack(g, [z.real, z.imaginary], -1)


def _apart(g: Builder, pairs: Value) -> Complex:
    return Complex(*decompositions.unstack(g, pairs, -1))
