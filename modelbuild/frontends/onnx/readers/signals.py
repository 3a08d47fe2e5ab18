"""The short-time Fourier transform, with which audio models begin."""

import numpy as np

from modelbuild.base.errors import require
from modelbuild.frontends.onnx.readers.table import number, reads
from modelbuild.graph import Builder, Value, check_folded_size
from modelbuild.graph.decompositions import conv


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
    """Computes a convolution with a windowed cosine and sine for each frequency."""
    require(signal.dims[2:] in ((), (1,)), "complex signals are not supported")
    size = window.size if window is not None else signal.dims[1] if length is None else number(length)
    if length is not None:
        require(number(length) == size, f"the window has {size} entries, expected frame_length={number(length)}")
    bins = size // 2 + 1 if onesided else size
    check_folded_size((bins, 2, size), np.dtype(np.float64))
    angles = 2 * np.pi / size * (np.outer(range(bins), range(size)) % size)
    waves = np.stack([np.cos(angles), -np.sin(angles)], axis=1).round(12)  # so that a zero is zero on every CPU
    kernels = g.constant((waves if window is None else waves * window.array).reshape(2 * bins, 1, size))
    spectra = conv(g, g.Reshape(signal, shape=(signal.dims[0], 1, signal.dims[1])), kernels, strides=[number(step)])
    frames = g.Transpose(spectra, perm=(0, 2, 1))
    return g.Reshape(frames, shape=(*frames.dims[:2], bins, 2))
