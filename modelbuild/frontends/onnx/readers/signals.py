"""Fourier transforms, with which audio models begin and end."""

import numpy as np

from modelbuild.base.errors import require
from modelbuild.frontends.onnx.readers.table import number, reads
from modelbuild.graph import Builder, Value, check_folded_size, fourier
from modelbuild.graph.decompositions import conv, unsqueeze
from modelbuild.graph.shapes import fixed_size


@reads("DFT")
def dft(
    g: Builder,
    x: Value,
    length: Value | None = None,
    along: Value | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> Value:
    axis = axis if opset < 20 else -2 if along is None else number(along)
    count = None if length is None else number(length)
    return fourier.dft(g, x, axis=axis, length=count, inverse=bool(inverse), onesided=bool(onesided))


@reads("STFT")
def stft(
    g: Builder,
    signal: Value,
    step: Value,
    window: Value | None = None,
    length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    """Computes a convolution with a windowed cosine and sine for each frequency, or else transforms each frame."""
    size = window.size if window is not None else signal.dims[1] if length is None else number(length)
    if length is not None:
        require(number(length) == size, f"the window has {size} entries, expected frame_length={number(length)}")
    if signal.dims[2:] == (2,) or not (window is None or window.is_constant):
        starts = np.arange(0, fixed_size(signal.dims, 1) - size + 1, number(step))
        check_folded_size((len(starts), size), starts.dtype)
        samples = unsqueeze(g, signal, [2]) if signal.rank == 2 else signal
        frames = g.Gather(samples, starts[:, None] + np.arange(size), axis=1)
        frames = frames if window is None else g.Mul(frames, unsqueeze(g, window, [1]))
        return fourier.dft(g, frames, axis=2, onesided=bool(onesided))
    bins = size // 2 + 1 if onesided else size
    waves = fourier.waves(bins, size, size, -1)
    kernels = g.constant((waves if window is None else waves * window.array).reshape(2 * bins, 1, size))
    spectra = conv(g, g.Reshape(signal, shape=(signal.dims[0], 1, signal.dims[1])), kernels, strides=[number(step)])
    frames = g.Transpose(spectra, perm=(0, 2, 1))
    return g.Reshape(frames, shape=(*frames.dims[:2], bins, 2))
