"""The Fourier transform of a spectrogram, as two dense layers. Its complex result can only be taken apart."""

from dataclasses import dataclass

import numpy as np

from modelbuild.frontends.tensorflow.readers.table import integer, reads
from modelbuild.graph import Builder, Value, check_folded_size, decompositions
from modelbuild.graph.shapes import fixed_size


@dataclass(frozen=True)
class Complex:
    real: Value
    imaginary: Value


@reads("RFFT")
def real_transform(g: Builder, x: Value, length: Value) -> Complex:
    """A signal that is longer than the transform is cut, and a shorter one is taken to go on with zeros."""
    period = integer(length)
    dims = (period // 2 + 1, min(period, fixed_size(x.dims, -1)))
    check_folded_size(dims, np.dtype(np.float64))
    frequencies, times = np.indices(dims, sparse=True)
    angles = frequencies * times % period * (-2 * np.pi / period)
    signal = decompositions.cut(g, x, -1, 0, period)
    return Complex(*(decompositions.dense(g, signal, g.constant(wave(angles))) for wave in (np.cos, np.sin)))


@reads("Real", "Imag")
def component(g: Builder, z: Complex, *, op: str) -> Value:
    return z.real if op == "Real" else z.imaginary


@reads("ComplexAbs")
def magnitude(g: Builder, z: Complex) -> Value:
    return g.Sqrt(g.Add(g.Mul(z.real, z.real), g.Mul(z.imaginary, z.imaginary)))
