"""Convolutions and pools."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from modelbuild.base.arrays import Shape
from modelbuild.base.errors import require, require_choice
from modelbuild.frontends.tensorflow.readers.table import from_core, is_channels_last, reads, to_core, vector
from modelbuild.graph import Builder, Value, check_folded_size, core_type, decompositions, sampling
from modelbuild.graph.shapes import extent, integers, same_pads, shown


@lru_cache(maxsize=256)  # most layers have the same few
def _spatial(entries: Sequence[int], data_format: str, name: str, neutral: int = 1) -> Shape:
    """Returns the spatial entries of an attribute that has one for every axis."""
    if not entries:
        return (neutral,) * (len(data_format) - 2)
    require(len(entries) == len(data_format), lambda: f"{name}={list(entries)} does not fit {data_format}")
    channels = entries[-1] if is_channels_last(data_format) else entries[1]
    require(
        entries[0] == channels == neutral, lambda: f"{name}={list(entries)} reaches across the batch or the channels"
    )
    spatial = integers(size for size, axis in zip(entries, data_format, strict=True) if axis not in "NC")
    require(min(spatial) >= neutral, lambda: f"{name}={list(entries)} has an entry below {neutral}")
    return spatial


def _window(
    sizes: Shape,
    kernel: Shape,
    data_format: str,
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int],
    dilations: Sequence[int] = (),
) -> dict[str, Any]:
    """Returns the core attributes of a window that moves over an input of these spatial sizes."""
    require_choice("padding", padding, ("SAME", "VALID", "EXPLICIT"))
    require(len(kernel) == len(sizes), lambda: f"a window of {shown(kernel)} does not fit {data_format}")
    strides, dilations = _spatial(strides, data_format, "strides"), _spatial(dilations, data_format, "dilations")
    befores, afters = (_spatial(explicit_paddings[side::2], data_format, "explicit_paddings", 0) for side in (0, 1))
    pads = same_pads(sizes, kernel, strides, dilations) if padding == "SAME" else befores + afters
    return {"strides": strides, "pads": pads, "dilations": dilations}


def _core_weight(g: Builder, weight: Value, op: str) -> Value:
    """Reorders `[H, W, a, b]` to `[b, a, H, W]`. A depthwise filter gets a group for each of its `a` channels."""
    ranks = (4,) if "Depthwise" in op else (4, 5)
    require(weight.rank in ranks and weight.size, lambda: f"{shown(weight.dims)} is not the shape of a {op} filter")
    if "Depthwise" in op:
        weight = g.Reshape(weight, shape=(*weight.dims[:2], 1, weight.dims[2] * weight.dims[3]))
    return g.Transpose(weight, perm=[weight.rank - 1, weight.rank - 2, *range(weight.rank - 2)])


@reads("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def conv(
    g: Builder,
    x: Value,
    weight: Value,
    *,
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int] = (),
    dilations: Sequence[int] = (),
    data_format: str = "",
    op: str = "Conv2D",
) -> Value:
    data_format = data_format or _default_format(x)
    x, weight = to_core(g, x, data_format), _core_weight(g, weight, op)
    window = _window(x.dims[2:], weight.dims[2:], data_format, strides, padding, explicit_paddings, dilations)
    return from_core(g, decompositions.conv(g, x, weight, group=x.dims[1] // weight.dims[1], **window), data_format)


@reads("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput")
def transposed_conv(
    g: Builder,
    result_shape: Value,
    weight: Value,
    x: Value,
    *,
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int] = (),
    dilations: Sequence[int] = (),
    data_format: str = "",
    op: str = "Conv2D",
) -> Value:
    """Computes a transposed convolution, given the attributes of the one that would take the result back to `x`."""
    data_format = data_format or _default_format(x)
    x, weight = to_core(g, x, data_format), _core_weight(g, weight, op)
    kernel, group = weight.dims[2:], 1
    if result_shape.size == x.rank:  # else it has the spatial sizes alone
        order = [data_format.index(axis) for axis in "CDHW" if axis in data_format]
        channels, *sizes = vector(g.Gather(result_shape, order, axis=0))
        group = channels // weight.dims[1]
    else:
        sizes = list(vector(result_shape))
    window = _window(tuple(sizes), kernel, data_format, strides, padding, explicit_paddings, dilations)
    befores, afters = window["pads"][: len(sizes)], window["pads"][len(sizes) :]
    ends = []
    for axis, size in enumerate(sizes):
        stride, span = window["strides"][axis], extent(kernel[axis], window["dilations"][axis])
        fits = (size + befores[axis] + afters[axis] - span) // stride + 1 == x.dims[2 + axis]
        require(fits, f"an input of {shown(x.dims[2:])} cannot give a result of {shown(sizes)}")
        ends.append((x.dims[2 + axis] - 1) * stride + span - befores[axis] - size)
    window["pads"] = (*befores, *ends)
    return from_core(g, decompositions.conv_transpose(g, x, weight, group=group, **window), data_format)


@reads("ExtractImagePatches")
def patches(
    g: Builder, x: Value, *, ksizes: Sequence[int], strides: Sequence[int], rates: Sequence[int], padding: str
) -> Value:
    """Copies each cell of the window to its own channel, by a convolution. Darknet's reorg is exported so."""
    window = (*_spatial(ksizes, "NHWC", "ksizes"), x.dims[3])
    check_folded_size(window * 2, x.element)
    copier = np.eye(math.prod(window), dtype=np.float32).reshape(*window, -1)
    return conv(g, x, g.constant(copier), strides=strides, padding=padding, dilations=rates)


@reads("MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D")
def pool(
    g: Builder,
    x: Value,
    *,
    op: str,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int] = (),
    data_format: str = "",
) -> Value:
    data_format = data_format or _default_format(x)
    x, kernel = to_core(g, x, data_format), _spatial(ksize, data_format, "ksize")
    window = _window(x.dims[2:], kernel, data_format, strides, padding, explicit_paddings)
    core = g.MaxPool if op.startswith("Max") else g.AveragePool
    return from_core(g, core(x, kernel_shape=kernel, **window), data_format)


@reads("MaxPoolV2")
def max_pool_by_operands(
    g: Builder, x: Value, ksize: Value, strides: Value, *, padding: str, data_format: str = "NHWC"
) -> Value:
    kernel, steps = vector(ksize), vector(strides)
    return pool(g, x, op="MaxPool", ksize=kernel, strides=steps, padding=padding, data_format=data_format)


@reads("MaxPoolWithArgmax")
def max_pool_with_positions(
    g: Builder,
    x: Value,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    Targmax: str = "int64",
    include_batch_in_index: bool = False,
) -> tuple[Value, Value]:
    """Also gives the row-major position of each maximum in its image, or in the whole batch."""
    x, kernel = to_core(g, x), _spatial(ksize, "NHWC", "ksize")
    window = _window(x.dims[2:], kernel, "NHWC", strides, padding, ())
    values, positions = sampling.max_pool_with_indices(g, x, kernel_shape=kernel, **window)
    channels, pixels = x.dims[1], math.prod(x.dims[2:])
    image, channel = np.indices((*x.dims[:2], 1, 1))[:2]
    pixel = g.Sub(positions, (image * channels + channel) * pixels)
    positions = g.Add(g.Mul(pixel, channels), channel + image * pixels * channels * include_batch_in_index)
    return from_core(g, values), from_core(g, g.Cast(positions, to=core_type(Targmax)))


def _default_format(x: Value) -> str:
    return "NDHWC" if x.rank == 5 else "NHWC"
