"""MediaPipe's custom operators."""

import numpy as np

from modelbuild.base.errors import require
from modelbuild.frontends.tensorflow.readers.table import from_core, to_core
from modelbuild.frontends.tflite.readers.layers import transposed_conv, window
from modelbuild.frontends.tflite.readers.table import activated, reads
from modelbuild.graph import Builder, Value, decompositions
from modelbuild.graph.shapes import shown


@reads("Convolution2DTransposeBias")
def transposed_conv_with_bias(
    g: Builder, x: Value, weight: Value, bias: Value, *, padding: str, stride_h: int, stride_w: int
) -> Value:
    sizes = [
        size * stride if padding == "SAME" else (size - 1) * stride + kernel
        for size, kernel, stride in zip(x.dims[1:3], weight.dims[1:3], (stride_h, stride_w), strict=True)
    ]
    return transposed_conv(g, g.constant(sizes), weight, x, bias, padding=padding, stride_h=stride_h, stride_w=stride_w)


@reads("MaxPoolingWithArgmax2D")
def max_pool_with_argmax(
    g: Builder,
    x: Value,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
    filter_height: int,
    filter_width: int,
    activation: str,
) -> tuple[Value, Value]:
    """Returns each window's maximum, and its first place within the window, which MediaPipe holds as a float."""
    x, kernel, strides = to_core(g, x), (filter_height, filter_width), (stride_h, stride_w)
    attrs = window(x, kernel, padding, strides)
    largest = g.MaxPool(x, kernel_shape=kernel, **attrs)
    decompositions.check_iterations(count := filter_height * filter_width)
    top, left, bottom, right = attrs["pads"] or (0, 0, 0, 0)
    padded = g.Pad(x, pads=(0, 0, top, left, 0, 0, bottom, right), value=float(np.finfo(np.float32).min))
    # The first place is the number of cells before it, each of which is below the maximum as are all before that.
    place, is_later = g.constant(0.0), g.constant(1.0)
    for cell in range(count - 1):
        starts = divmod(cell, filter_width)
        ends = [start + size * step for start, size, step in zip(starts, largest.dims[2:], strides, strict=True)]
        cells = g.Slice(padded, axes=(2, 3), starts=starts, ends=ends, steps=strides)
        is_later = g.Mul(is_later, g.Cast(g.Less(cells, largest), to=np.float32))
        place = g.Add(place, is_later)
    place = decompositions.broadcast_to(g, place, largest.dims)
    return activated(g, from_core(g, largest), activation), from_core(g, place)


@reads("MaxUnpooling2D")
def max_unpool(
    g: Builder,
    x: Value,
    places: Value,
    *,
    padding: str,  # of the pool; windows that tile the result have none
    stride_h: int,
    stride_w: int,
    filter_height: int,
    filter_width: int,
    activation: str,
) -> Value:
    """Puts each value at its place within a window of zeros."""
    kernel = (filter_height, filter_width)
    require(kernel == (stride_h, stride_w), f"a window of {shown(kernel)} has other strides, expected it to tile")
    require(places.dims == x.dims, f"the indices have shape {shown(places.dims)}, expected {shown(x.dims)}")
    decompositions.check_iterations(filter_height * filter_width)
    batch, height, width, channels = x.dims
    places, zero = g.Floor(g.Cast(places, to=np.float32)), g.constant(0.0)

    def row(index: int) -> Value:
        cells = [g.Where(g.Equal(places, index * filter_width + column), x, zero) for column in range(filter_width)]
        return g.Reshape(g.Concat(*cells, axis=3), shape=(batch, height, 1, width * filter_width * channels))

    rows = g.Concat(*map(row, range(filter_height)), axis=2)
    return activated(
        g, g.Reshape(rows, shape=(batch, height * filter_height, width * filter_width, channels)), activation
    )
