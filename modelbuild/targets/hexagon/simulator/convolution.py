"""Operators that sum products, add a bias and requantize in one step."""

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.errors import ModelError, require
from modelbuild.runtime.kernels.convolution import conv2d, conv_transpose2d, depthwise_conv2d
from modelbuild.runtime.kernels.windows import extent
from modelbuild.targets.hexagon.nnlib import NnlibPadding, Range
from modelbuild.targets.hexagon.simulator.nodes import NnlibNode
from modelbuild.targets.hexagon.simulator.quantized import Quantized, fixed, quantize
from modelbuild.targets.hexagon.simulator.table import (
    floats,
    height_and_width,
    integer,
    integers,
    simulates,
    window_pads,
)

_BIAS = ("bias",)
_MOST_DEPTH = 32736  # rounded up to 32, a greater one is negative as the signed 16-bit number that the kernel reads
_SCRATCH = 8 << 20
_SPARE_ROWS = 4
_STACK_VECTORS = 15  # in which some depthwise kernels keep the rows under the filter


def takes_image_kernel(filter_depth: int, stride_width: int, has_scales: bool) -> bool:
    """Tells whether prepare gives a Supernode the kernel for shallow inputs, not that for blocks of 32 channels."""
    return filter_depth <= 4 and stride_width <= 4 and not has_scales


@simulates("Supernode_8x8p8to8")
@simulates("Supernode_8x8p32to8", int32=_BIAS)
def supernode(
    node: NnlibNode,
    *,
    x: Quantized,
    w: Quantized,
    stride: Array,
    bias: Quantized,
    out: Range,
    scales: Array | None = None,
) -> Quantized:
    strides = height_and_width(stride)
    pads = window_pads(node, x.shape, w.shape[:2], strides)
    shallow = takes_image_kernel(w.shape[2], strides[1], scales is not None)
    if shallow and strides[1] == 3 and node.padding != NnlibPadding.VALID:
        raise ModelError("with at most 4 input channels and a width stride of 3, nnlib misplaces the padding")
    require(w.shape[1] <= 31, f"the filter is {w.shape[1]} wide, and nnlib is wrong from 32 on")
    if not shallow:
        _check_depth(w.shape[2])
        _check_top_padding(node, w.shape, strides, pads)
        _check_scratch(node, x.shape, w.shape, strides)
    weights = w.centred
    if scales is not None and (w.shape, strides) == ((3, 3, 2, 2), (1, 1)):
        weights, scales = np.rint(weights * floats(scales)), None  # this shape has a kernel of its own, with no scales
    return _finish(conv2d(x.centred, weights, strides, pads=pads), x.scale * w.scale, bias, out, scales)


@simulates("DepthwiseSupernode_8x8p8to8")
@simulates("DepthwiseSupernode_8x8p32to8", int32=_BIAS)
def depthwise(
    node: NnlibNode,
    *,
    x: Quantized,
    w: Quantized,
    stride: Array,
    bias: Quantized,
    out: Range,
    scales: Array | None = None,
) -> Quantized:
    strides = height_and_width(stride)
    height, width, channels, multiplier = w.shape
    if height < 2 or width not in (3, 5, 7) or strides[1] > 2 or multiplier != 1:
        raise ModelError(
            f"nnlib fails or is wrong for a filter of {list(w.shape)} with strides {list(strides)}: expected a height "
            "of 2 or more, a width of 3, 5 or 7, a multiplier of 1 and a width stride of 1 or 2"
        )
    pads = window_pads(node, x.shape, w.shape[:2], strides)
    require(max(pads) <= 4, f"the padding is {max(pads)} rows, and nnlib has room for 4")
    _check_top_padding(node, w.shape, strides, pads)
    vectors_per_row = 2 if width == 7 else int((width, strides[1]) == (3, 2))
    if height * vectors_per_row >= _STACK_VECTORS:
        raise ModelError(
            f"the filter is {height} high, and at this width and stride nnlib overruns its stack beyond "
            f"{(_STACK_VECTORS - 1) // vectors_per_row} rows"
        )
    if scales is not None and channels > 32 and (width, strides[1]) in ((5, 2), (7, 1)):
        raise ModelError("at this filter width and stride, nnlib applies the wrong scales beyond channel 32")
    return _finish(depthwise_conv2d(x.centred, w.centred, strides, pads=pads), x.scale * w.scale, bias, out, scales)


@simulates("QuantizedGroupedConv2d_8x8p32to8", int32=_BIAS)
def grouped(
    node: NnlibNode, *, x: Quantized, w: Quantized, bias: Quantized, stride: Array, groups: Array, out: Range
) -> Quantized:
    strides = height_and_width(stride)
    pads = window_pads(node, x.shape, w.shape[:2], strides)
    images, filters = (np.split(tensor.centred, integer(groups), 3) for tensor in (x, w))
    sums = [conv2d(image, weights, strides, pads=pads) for image, weights in zip(images, filters, strict=True)]
    return _finish(np.concatenate(sums, 3), x.scale * w.scale, bias, out)


@simulates("QuantizedDilatedConv2d_8x8p32to8", int32=_BIAS)
def dilated(
    node: NnlibNode, *, x: Quantized, w: Quantized, bias: Quantized, stride: Array, dilation: Array, out: Range
) -> Quantized:
    strides, dilations = height_and_width(stride), integers(dilation)
    require(strides == (1, 1), f"the strides are {list(strides)}, but a dilated convolution takes no stride")
    pads = window_pads(node, x.shape, tuple(map(extent, w.shape[:2], dilations)), strides)
    return _finish(conv2d(x.centred, w.centred, strides, dilations, pads), x.scale * w.scale, bias, out)


@simulates("QuantizedTransposeConv2d_8x8p32to8", int32=_BIAS)
def transposed(
    node: NnlibNode, *, x: Quantized, w: Quantized, crops: Array, stride: Array, bias: Quantized, out: Range
) -> Quantized:
    # The declared shape, not the bottom and right crops, decides where the result ends.
    _check_depth(w.shape[3])
    strides = height_and_width(stride)
    before = integers(crops)[::2]
    after = []
    for size, span, jump, start, wanted in zip(
        x.shape[1:3], w.shape[1:3], strides, before, node.shapes[0][1:3], strict=True
    ):
        if start + wanted > (size - 1 + -(-span // jump)) * jump:
            raise ModelError(f"the declared shape {list(node.shapes[0])} ends past what nnlib computes")
        after.append((size - 1) * jump + span - start - wanted)
    sums = conv_transpose2d(x.centred, w.centred.transpose(1, 2, 3, 0), strides, crops=(*before, *after))
    return _finish(sums, x.scale * w.scale, bias, out)


@simulates("SuperFC_8x8p32to8", int32=_BIAS)
def fully_connected(node: NnlibNode, *, x: Quantized, w: Quantized, bias: Quantized, out: Range) -> Quantized:
    matrix = w.centred.reshape(-1, w.shape[3])
    if len(matrix) < 32 or len(matrix) % 16:
        raise ModelError(f"the layer has {len(matrix)} inputs, expected at least 32 and a multiple of 16")
    return _finish(x.centred.reshape(1, 1, -1, len(matrix)) @ matrix, x.scale * w.scale, bias, out)


@simulates("QuantizedBatchNorm_8x8p8to8")
@simulates("QuantizedBatchNorm_8x8p32to8", int32=_BIAS)
def batch_norm(node: NnlibNode, *, x: Quantized, w: Quantized, bias: Quantized, out: Range) -> Quantized:
    if {w.shape, bias.shape} - {(1, 1, 1, 1), (1, 1, 1, x.shape[3])}:
        raise ModelError(f"the factor is {w.shape} and the bias {bias.shape}, expected 1 or {x.shape[3]} values each")
    return quantize(x.dequantized * w.dequantized + bias.dequantized, fixed(out))


def _check_depth(depth: int) -> None:
    require(depth <= _MOST_DEPTH, f"the input has {depth} channels, and nnlib crashes or is wrong beyond {_MOST_DEPTH}")


def _check_scratch(node: NnlibNode, image: Shape, kernel: Shape, strides: Shape) -> None:
    # The sums of the windows must fit in scratch memory, which prepare enlarges by an estimate for another buffer.
    rows = node.shapes[0][1]
    needed = image[0] * rows * 128 * -(-image[2] // 32)
    available = max(_SCRATCH, 4 * (kernel[0] + strides[0]) * kernel[2] * (rows * strides[1] + 8))
    if needed > available:
        raise ModelError(f"the layer needs {needed:,} bytes of scratch memory, and can count on only {available:,}")


def _check_top_padding(node: NnlibNode, kernel: Shape, strides: Shape, pads: Shape) -> None:
    # The kernel fills the rows of padding and one more. prepare makes a Pad of them only for larger filters.
    rows, columns = kernel[0] - 1, kernel[1] - 1  # the most padding that the filter can need
    if node.padding == NnlibPadding.NA:
        rows, columns = kernel[0] - strides[0], kernel[1] - strides[1]
    below, right = ((total + (node.padding != NnlibPadding.SAME_CAFFE)) // 2 for total in (rows, columns))
    is_padded_first = rows > 2 * _SPARE_ROWS or columns > 6 or (below == _SPARE_ROWS and right > 0)
    if pads[0] == _SPARE_ROWS and not is_padded_first:
        raise ModelError("with 4 rows of top padding, nnlib writes a row before its input, over another tensor")


def _finish(sums: Array, unit: float, bias: Quantized, out: Range, scales: Array | None = None) -> Quantized:
    """Adds the bias and the output's zero point to sums that count in `unit` times each channel's scale, and rounds."""
    out = fixed(out)
    if bias.shape != (1, 1, 1, sums.shape[3]):
        raise ModelError(f"the bias has shape {list(bias.shape)}, expected [1, 1, 1, {sums.shape[3]}]")
    factors = np.ones(1) if scales is None else floats(scales)
    if not 2**-11 <= factors.min() <= factors.max() <= 1:
        raise ModelError(f"the channel scales run from {factors.min():g} to {factors.max():g}, expected 1/2048 to 1")
    if scales is not None and unit > 4 * out.scale:
        raise ModelError("with channel scales, nnlib is inexact where one product spans several output steps")
    units = unit * factors
    offsets = np.rint(bias.dequantized / units) + np.rint(-out.min / units)
    if not np.abs(offsets).max() < 2**31:
        raise ModelError(
            f"the input scale times the filter scale is {units.min():.3g}, so fine that the bias overflows 32 bits and "
            "nnlib returns wrong numbers. An input that is nearly all zeros does this unless it is requantized first."
        )
    sums += offsets
    return Quantized(quantize(sums, Range(0, out.max - out.min), units).values, out)
