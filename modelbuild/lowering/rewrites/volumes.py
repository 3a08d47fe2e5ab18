"""Convolutions and pools of volumes, `[N, C, D, H, W]`, as those of images."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.graph import Builder, Value, decompositions


def conv_by_planes(g: Builder, x: Value, weight: Value, bias: Value, **attrs: Any) -> Value:
    """Builds a 2-D Conv for each plane of the result, with the planes that it reads as further channels."""
    outputs, inputs, taps, *kernel = weight.dims
    planes = np.arange(g.replacing.result.dims[2]) * attrs["strides"][0] + _tap_offsets(taps, attrs)
    return _by_planes(g, x, planes, g.Reshape(weight, shape=(outputs, inputs * taps, *kernel)), bias, attrs)


def transposed_by_planes(g: Builder, x: Value, weight: Value, bias: Value, **attrs: Any) -> Value:
    """Does the same for a ConvTranspose, in which a tap that falls between two planes reads none."""
    inputs, outputs, taps, *kernel = weight.dims
    planes, between = divmod(np.arange(g.replacing.result.dims[2]) - _tap_offsets(taps, attrs), attrs["strides"][0])
    weight = g.Reshape(decompositions.move_axis(g, weight, 2, 1), shape=(inputs * taps, outputs, *kernel))
    return _by_planes(g, x, np.where(between, -1, planes), weight, bias, attrs)


def pool_by_planes(g: Builder, x: Value, **attrs: Shape) -> Value:
    """Builds a pool within each plane, then one across the planes."""
    batch, channels, depth = x.dims[:3]
    within = g.again(g.Reshape(x, shape=(batch, channels * depth, *x.dims[3:])), **_without_depth(attrs))
    columns = g.Reshape(within, shape=(batch, channels, depth, within.dims[2] * within.dims[3]))
    across = {name: (values[0], 1) for name, values in attrs.items()}
    pooled = g.again(columns, **across | {"pads": (attrs["pads"][0], 0, attrs["pads"][3], 0)})
    return g.Reshape(pooled, shape=g.replacing.result.dims)


def _tap_offsets(taps: int, attrs: Mapping[str, Any]) -> Array:
    offsets: Array = np.arange(taps)[:, None] * attrs["dilations"][0] - attrs["pads"][0]
    return offsets


def _by_planes(g: Builder, x: Value, planes: Array, weight: Value, bias: Value, attrs: Mapping[str, Any]) -> Value:
    """Convolves plane by plane. `planes` is `[taps, result's depth]`, and an entry outside the input means zeros."""
    (batch, channels, depth, *sizes), (taps, count) = x.dims, planes.shape
    outside = (planes < 0) | (planes >= depth)
    padded = g.Pad(x, pads=(0, 0, 0, 0, 0, 0, 0, int(outside.any()), 0, 0))
    read = decompositions.move_axis(g, g.Gather(padded, np.where(outside, depth, planes), axis=2), 3, 1)
    images = g.Reshape(read, shape=(batch * count, channels * taps, *sizes))
    done = g.again(images, weight, bias, **_without_depth(attrs))
    return decompositions.move_axis(g, g.Reshape(done, shape=(batch, count, *done.dims[1:])), 1, 2)


def _without_depth(attrs: Mapping[str, Any]) -> dict[str, Shape]:
    """Drops the depth from attributes, of which pads have six entries and the others three."""
    return {name: (*values[1:3], *values[4:]) for name, values in attrs.items() if isinstance(values, tuple)}
