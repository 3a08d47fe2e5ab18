"""Convolutions of NHWC images. Integer operands give exact int64 sums, so subtract zero points first."""

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import ModelError
from modelbuild.runtime.kernels.windows import NO_PADS, ONES, Pads, Pair, extent, pad, taps, windows

_PATCH_ELEMENTS = 1 << 21  # unfolded at a time, which bounds memory and stays near the cache


def matmul(a: Array, b: Array) -> Array:
    """Computes `a @ b`. Integers go through BLAS as float64, which is exact below 2**53 and far quicker."""
    product: Array = _for_blas(a) @ _for_blas(b)
    return product.astype(_sum_type(a, b), copy=False)


def conv2d(x: Array, weights: Array, strides: Pair = ONES, dilations: Pair = ONES, pads: Pads = NO_PADS) -> Array:
    """Convolves with weights of shape [H, W, in, out]."""
    _match_channels(x, weights)
    view = windows(_for_blas(x), weights.shape[:2], strides, dilations, pads)
    result = np.empty((*view.shape[:3], weights.shape[3]), _sum_type(x, weights))
    if weights.size > view.size and weights.transpose(3, 2, 0, 1).flags.c_contiguous:  # reorder the smaller operand
        view, weights = np.stack(list(taps(view)), -1), np.moveaxis(weights, 2, 0)
    matrix = _for_blas(weights).reshape(-1, weights.shape[3])
    rows = max(1, _PATCH_ELEMENTS // view[:, 0].size)
    for top in range(0, view.shape[1], rows):
        band = result[:, top : top + rows]
        band[...] = (view[:, top : top + rows].reshape(-1, len(matrix)) @ matrix).reshape(band.shape)
    return result


def depthwise_conv2d(
    x: Array, weights: Array, strides: Pair = ONES, dilations: Pair = ONES, pads: Pads = NO_PADS
) -> Array:
    """Convolves each channel with weights of shape [H, W, C, M]. Output channel `c * M + m` comes from channel `c`."""
    _match_channels(x, weights)
    multiplier = weights.shape[3]
    view = windows(np.repeat(x, multiplier, 3) if multiplier > 1 else x, weights.shape[:2], strides, dilations, pads)
    result = np.zeros((*view.shape[:3], view.shape[5]), _sum_type(x, weights))
    factors = weights.reshape(-1, view.shape[5]).astype(result.dtype, order="C")
    for tap, factor in zip(taps(view), factors, strict=True):
        result += tap * factor
    return result


def conv_transpose2d(
    x: Array, weights: Array, strides: Pair = ONES, dilations: Pair = ONES, crops: Pads = NO_PADS
) -> Array:
    """Spreads each pixel through unflipped weights of shape [H, W, in, out]. A negative crop adds zeros."""
    _match_channels(x, weights)
    batch, height, width, channels = x.shape
    reach = tuple(map(extent, (height, width), strides))
    span = tuple(map(extent, weights.shape[:2], dilations))
    shape = (batch, reach[0] + span[0] - 1, reach[1] + span[1] - 1, weights.shape[3])
    result = np.zeros(shape, _sum_type(x, weights))
    pixels = x.reshape(-1, channels)
    for row, column in np.ndindex(weights.shape[:2]):
        top, left = row * dilations[0], column * dilations[1]
        cells = result[:, top : top + reach[0] : strides[0], left : left + reach[1] : strides[1]]
        cells += matmul(pixels, np.ascontiguousarray(weights[row, column])).reshape(cells.shape)
    return pad(result, [-amount for amount in crops])


def _for_blas(operand: Array) -> Array:
    return operand if operand.dtype.kind == "f" else operand.astype(np.float64)


def _sum_type(a: Array, b: Array) -> np.dtype[np.generic]:
    common = np.result_type(a, b)
    return common if common.kind == "f" else np.dtype(np.int64)


def _match_channels(x: Array, weights: Array) -> None:
    if x.ndim != 4 or weights.ndim != 4:
        raise ModelError(f"the input and the filter have ranks {x.ndim} and {weights.ndim}, expected 4 and 4")
    if x.shape[3] != weights.shape[2]:
        raise ModelError(f"the input has {x.shape[3]} channels, expected the filter's {weights.shape[2]}")
