"""Layers that work on the height and width of images."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Literal

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.errors import ModelError, require
from modelbuild.runtime.kernels import convolution, pooling, resampling, windows
from modelbuild.targets.barracuda.geometry import explicit_pads
from modelbuild.targets.barracuda.model import PADS, Layer, Type
from modelbuild.targets.barracuda.simulator import lossy
from modelbuild.targets.barracuda.simulator.axes import bounded, image, vector, widen
from modelbuild.targets.barracuda.simulator.table import simulates

_MIRRORS: dict[Type, Literal["reflect", "symmetric", "edge"]] = {
    Type.Pad2DReflect: "reflect",
    Type.Pad2DSymmetric: "symmetric",
    Type.Pad2DEdge: "edge",
}
_DCR, _CRD = 0, 1


def window_of(layer: Layer, x: Array, kernel: Sequence[int], channels: int) -> dict[str, Sequence[int]]:
    """Returns the strides and pads, height first. Automatic padding is worked out from the width, on both axes."""
    batch, height, width, _ = image(x).shape
    left, top, right, bottom = explicit_pads(layer.pad, kernel[::-1], layer.stride, (width, width))
    bounded((batch, top + height + bottom, left + width + right, channels))
    return {"strides": layer.stride[::-1], "pads": (top, left, bottom, right)}


@simulates(Type.Conv2D)
def conv(layer: Layer, x: Array, kernel: Array, bias: Array) -> Array:
    kernel = image(kernel)
    window = window_of(layer, x, kernel.shape[:2], max(kernel.shape[2:]))
    return np.asarray(convolution.conv2d(image(x), kernel, **window) + vector(bias, kernel.shape[3]))


@simulates(Type.Conv3D)
def conv_volume(layer: Layer, x: Array, kernel: Array, bias: Array) -> Array:
    """Computes a sum of 2-D convolutions, one for each depth of the kernel."""
    (*stride, step), (left, top, front, right, bottom, back) = layer.stride, layer.pad
    planar = replace(layer, stride=stride, pad=(left, top, right, bottom))
    x, planes = x.squeeze((0, 1, 3)), kernel.squeeze((0, 3, 4))
    batch, depth = bounded((len(x), front + x.shape[1] + back, *x.shape[2:]))[:2]
    x = np.pad(x, [(0, 0), (front, back), (0, 0), (0, 0), (0, 0)])
    total = vector(bias, planes.shape[-1])
    for offset, plane in enumerate(planes):
        images = x[:, offset : depth - len(planes) + offset + 1 : step].reshape(-1, *x.shape[2:])
        total = total + conv(planar, widen(images), widen(plane), np.zeros_like(bias))
    return total.reshape(batch, -1, *total.shape[1:])


@simulates(Type.DepthwiseConv2D)
def depthwise_conv(layer: Layer, x: Array, kernel: Array, bias: Array) -> Array:
    kernel, channels = image(kernel), x.shape[-1]
    if kernel.shape[2:] != (1, channels):
        raise ModelError(f"the kernel has shape {list(kernel.shape)}, expected [H, W, 1, {channels}]")
    window = window_of(layer, x, kernel.shape[:2], channels)
    result: Array = convolution.depthwise_conv2d(image(x), kernel.swapaxes(2, 3), **window) + vector(bias, channels)
    return result


def crops_of(layer: Layer, x: Array, kernel: Array) -> Shape:
    """Returns what a transposed convolution cuts from the top, left, bottom and right of its whole result."""
    top, left, bottom, right = window_of(layer, x, kernel.shape[:2], kernel.shape[3])["pads"]
    if (top, left) != (bottom, right) or layer.stride[0] != layer.stride[1]:
        raise ModelError(
            f"the pads are {layer.pad} and strides {layer.stride}, expected equal opposite pads and equal strides"
        )
    (batch, height, width, _), (rows, columns, _, channels), stride = image(x).shape, kernel.shape, layer.stride[0]
    wider, taller = layer.pool or np.fmod([width + 2 * left - columns, height + 2 * top - rows], stride).tolist()
    bounded((batch, height * stride + rows + abs(taller), width * stride + columns + abs(wider), channels))
    return top, left, bottom - taller, right - wider


@simulates(Type.Conv2DTrans)
def conv_transpose(layer: Layer, x: Array, kernel: Array, bias: Array) -> Array:
    kernel = image(kernel)
    result: Array = convolution.conv_transpose2d(image(x), kernel, layer.stride, crops=crops_of(layer, x, kernel))
    return result + vector(bias, kernel.shape[3])


@simulates(Type.MaxPool2D, Type.AvgPool2D)
def pool(layer: Layer, x: Array) -> Array:
    kernel = layer.pool[::-1]
    window = window_of(layer, x, kernel, x.shape[-1])
    return (_max_pool if layer.type is Type.MaxPool2D else pooling.average_pool)(image(x), kernel, **window)


@simulates(Type.GlobalMaxPool2D, Type.GlobalAvgPool2D)
def global_pool(layer: Layer, x: Array) -> Array:
    function = lossy.running_max if layer.type is Type.GlobalMaxPool2D else lossy.running_mean
    return function(image(x).reshape(len(image(x)), 1, -1, x.shape[-1]), 2)


def _max_pool(x: Array, kernel: Sequence[int], *, strides: Sequence[int], pads: Sequence[int]) -> Array:
    # The reference and unsafe back ends start from the lowest finite float. A later cell replaces a NaN.
    x = np.maximum(x, -lossy.LARGEST)
    if not np.isnan(x).any():
        return pooling.max_pool(x, kernel, strides, pads=pads)
    cells = windows.taps(windows.windows(x, kernel, strides, windows.ONES, pads, -np.inf))
    return reduce(lambda best, cell: np.where((best > cell) | (cell == -np.inf), best, cell), cells)


def sides_of(layer: Layer) -> Array:
    """Returns what a pad layer adds before and after each of N, H, W and C."""
    amounts = layer.pad if len(layer.pad) != 4 else (*layer.pad[:2], 0, *layer.pad[2:], 0)
    left, top, front, right, bottom, back = amounts
    return np.array([(0, 0), (top, bottom), (left, right), (front, back)])


@simulates(*PADS)
def pad(layer: Layer, x: Array) -> Array:
    x, sides = image(x), sides_of(layer)
    added, cropped = np.maximum(sides, 0), np.maximum(-sides, 0)
    bounded((x.shape + added.sum(1)).tolist())
    if layer.type is Type.Border2D:
        x = np.pad(x, added, constant_values=layer.beta)
    elif layer.type is Type.Pad2DEdge or (added.max(1) < x.shape).all():
        x = np.pad(x, added, _MIRRORS[layer.type])
    else:
        raise ModelError(f"Barracuda mirrors only once, so pads of {layer.pad} must be smaller than {x.shape}")
    return x[tuple(slice(start, size - end) for (start, end), size in zip(cropped, x.shape, strict=True))]


def resized_shape(layer: Layer, x: Array) -> Shape:
    width, height = layer.pool
    if layer.type is Type.Upsample2D:
        height, width = height * x.shape[1], width * x.shape[2]
    return bounded((len(x), height, width, x.shape[3]))


@simulates(Type.Upsample2D, Type.Resample2D)
def resize(layer: Layer, x: Array) -> Array:
    x = image(x)
    _, height, width, _ = resized_shape(layer, x)
    # In float32, which decides the side that a position on a pixel's edge falls to.
    cells = [np.arange(size, dtype=np.float32) for size in (height, width)]
    scales = np.divide((height, width), x.shape[1:3], dtype=np.float32)
    if layer.axis > 0:
        return resampling.bilinear(x, *((at + 0.5) / scale - 0.5 for at, scale in zip(cells, scales, strict=True)))
    return resampling.nearest(x, *(np.floor(at / scale) for at, scale in zip(cells, scales, strict=True)))


@simulates(Type.DepthToSpace)
def depth_to_space(layer: Layer, x: Array) -> Array:
    # Unlike other runtimes' blocks, these need not be square.
    columns, rows = bounded(layer.pool)
    require(layer.axis in (_DCR, _CRD), f"Barracuda gives zeros for mode {layer.axis}, expected 0 or 1")
    return resampling.depth_to_space(image(x), rows, columns, channels_outermost=layer.axis == _CRD)


@simulates(Type.SpaceToDepth)
def space_to_depth(layer: Layer, x: Array) -> Array:
    columns, rows = bounded(layer.pool)
    return resampling.space_to_depth(image(x), rows, columns)
