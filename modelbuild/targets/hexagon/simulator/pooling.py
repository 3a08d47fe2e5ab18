"""Pools, reductions and resizing."""

import math
from collections.abc import Sequence

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.errors import ModelError, require
from modelbuild.runtime.kernels import pooling, resampling
from modelbuild.targets.hexagon.nnlib import Range, resize_overruns
from modelbuild.targets.hexagon.simulator.nodes import NnlibNode
from modelbuild.targets.hexagon.simulator.quantized import Quantized, measured, nudged, quantize
from modelbuild.targets.hexagon.simulator.table import height_and_width, integer, integers, simulates, window_pads


@simulates("QuantizedMaxPool_8")
def max_pool(node: NnlibNode, *, x: Quantized, window: Array, stride: Array) -> Quantized:
    kernel, strides = height_and_width(window), height_and_width(stride)
    pads = window_pads(node, x.shape, kernel, strides)
    require(pads[1] <= 4, f"the left padding is {pads[1]} columns, and nnlib has room for 4")
    return x.with_values(pooling.max_pool(x.values, kernel, strides, pads=pads))


@simulates("QuantizedAvgPool_8")
def average_pool(node: NnlibNode, *, x: Quantized, window: Array, stride: Array) -> Quantized:
    kernel, strides = height_and_width(window), height_and_width(stride)
    pads = window_pads(node, x.shape, kernel, strides)
    require(max(pads) <= 64, f"the padding is {max(pads)} cells, and nnlib is known to be right only up to 64")
    means = pooling.average_pool(x.centred, kernel, strides, pads=pads)
    if means.shape[1:3] != (1, 1):
        return quantize(means, x.range, x.scale)
    # A single pixel takes the range of its values, but no finer a scale than its sum has.
    fitted = measured(means * x.scale)
    widening = max(x.scale / math.prod(kernel) / fitted.scale, 1)
    return quantize(means, nudged(Range(fitted.min * widening, fitted.max * widening)), x.scale)


@simulates("QuantizedMean_8")
def mean(node: NnlibNode, *, x: Quantized, axes: Array, out: Range | None = None) -> Quantized:
    means, out = x.centred.mean(integers(axes), keepdims=True), out or x.range
    if x.scale * means.size / x.values.size > out.scale * 1.001:
        raise ModelError(f"the output scale {out.scale:.3g} is below the mean's own, and nnlib caps that gain")
    require(x.values.size <= 1 << 21, "with over 2**21 elements nnlib writes to scratch memory that it has freed")
    reduced = [axis % 4 for axis in integers(axes)]
    if means.size > 1 and any(_misaligned(x.shape, reduced[:done], reduced[done]) for done in range(1, len(reduced))):
        raise ModelError("nnlib is wrong on a second axis, where several results do not start on a multiple of 32")
    return quantize(means, out, x.scale)


def _misaligned(shape: Shape, done: Sequence[int], axis: int) -> bool:
    left = [1 if place in done else size for place, size in enumerate(shape)]
    return math.prod(left[:axis]) > 1 and math.prod(left[axis + 1 :]) % 32 != 0


@simulates("QuantizedMin_8", "QuantizedMax_8")
def extreme(node: NnlibNode, *, x: Quantized, axes: Array) -> Quantized:
    pick = np.minimum if node.type == "QuantizedMin_8" else np.maximum
    return x.with_values(pick.reduce(x.values, integers(axes), keepdims=True))


@simulates("QuantizedResizeBilinear_8")
def resize_bilinear(
    node: NnlibNode, *, x: Quantized, size: Array, align_corners: Array | None = None, half_pixel: Array | None = None
) -> Quantized:
    aligned, centred = _is_set(align_corners), _is_set(half_pixel)
    if resize_overruns(x.shape, tuple(integers(size)), asymmetric=not (aligned or centred)):
        raise ModelError(
            f"it resizes {x.shape[0]} images of {x.shape[3]} channels, and nnlib writes past its result "
            "unless there is one image or an odd number of blocks of 32 channels"
        )
    rows, columns = _positions(x, size, aligned, centred)
    return quantize(resampling.bilinear(x.centred, rows, columns), x.range, x.scale)


@simulates("ResizeNearestNeighbor_8")
def resize_nearest(
    node: NnlibNode, *, x: Quantized, size: Array, align_corners: Array | None = None, half_pixel: Array | None = None
) -> Quantized:
    aligned, centred = _is_set(align_corners), _is_set(half_pixel)
    rounding = 0.5 if aligned or centred else 0
    rows, columns = (np.floor(positions + rounding) for positions in _positions(x, size, aligned, centred))
    return x.with_values(resampling.nearest(x.values, rows, columns))


def _is_set(flag: Array | None) -> bool:
    return flag is not None and bool(integer(flag))


def _positions(x: Quantized, size: Array, aligned: bool, centred: bool) -> list[Array]:
    """Returns where in the input each output row and column lies."""
    if aligned and (centred or min(integers(size)) < 2):
        raise ModelError("aligned corners need at least two rows and columns, and exclude half-pixel centres")
    shift = 0.5 if centred else 0
    return [
        (np.arange(wanted) + shift) * (given - aligned) / (wanted - aligned) - shift
        for given, wanted in zip(x.shape[1:3], integers(size), strict=True)
    ]
