"""Convolutions, dense layers and matrix products."""

from typing import Any

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.graph import QuantParams, Value
from modelbuild.targets.hexagon.emitter import ranges
from modelbuild.targets.hexagon.emitter.emission import Emission, emits
from modelbuild.targets.hexagon.net import Extent, NnlibOperand, QuantizedTensor
from modelbuild.targets.hexagon.nnlib import NnlibPadding, Range, padding_mode

_HEADROOM = 3 << 29  # of the 32-bit sum, for the bias and the output's zero point

# How each operator orders the axes of filters that are [out, in, height, width].
_DENSE, _DEPTHWISE, _TRANSPOSED = (2, 3, 1, 0), (2, 3, 0, 1), (0, 2, 3, 1)


@emits("Conv")
def conv(
    e: Emission, x: Value, weight: Value, bias: Value, *, strides: Shape, pads: Shape, group: int, **_: Any
) -> QuantizedTensor:
    operator = "Supernode_8x8p32to8" if group == 1 else "DepthwiseSupernode_8x8p32to8"
    padding = padding_mode(x.dims[1:3], weight.dims[2:], strides, pads)
    assert padding is not None
    operands = _operands(
        e, e.shaped(x), weight.array, weight.quant_params, bias.array, _DENSE if group == 1 else _DEPTHWISE
    )
    if x.dims[3] <= 4 and strides[1] == 3:
        # Scales keep prepare from picking its kernel for shallow images, which is wrong at this stride.
        operands.setdefault("scales", np.ones(e.dims[3], np.float32))
    return e.op(operator, e.dims, padding=padding, stride=Extent(*strides), **operands)


@emits("ConvTranspose")
def conv_transpose(
    e: Emission, x: Value, weight: Value, bias: Value, *, strides: Shape, pads: Shape, **_: Any
) -> QuantizedTensor:
    filters = weight.array.swapaxes(0, 1)
    operands = _operands(e, e.shaped(x), filters, weight.quant_params, bias.array, _TRANSPOSED, per_channel=False)
    crops = np.array([[[pads[0::2], pads[1::2]]]], np.int32)
    operator = "QuantizedTransposeConv2d_8x8p32to8"
    return e.op(operator, e.dims, padding=NnlibPadding.VALID, crops=crops, stride=Extent(*strides), **operands)


@emits("Gemm")
def gemm(e: Emission, x: Value, weight: Value, bias: Value) -> QuantizedTensor:
    """Adds a 1x1 convolution. nnlib's own dense layer has no channel scales, and takes only some sizes."""
    rows = with_depth(e, x)
    operands = _operands(e, rows, weight.array[..., None, None], weight.quant_params, bias.array, _DENSE)
    dims = (*rows.shape[:3], e.dims[1])
    return e.op("Supernode_8x8p32to8", dims, padding=NnlibPadding.VALID, stride=Extent(1, 1), **operands)


@emits("MatMul")
def matmul(e: Emission, a: Value, b: Value) -> QuantizedTensor:
    sums = e.int32_op("QuantizedBatchMatMul_8x8to32", e.dims, a=e.shaped(a), b=e.shaped(b))
    return e.op("Requantize_32to8", e.dims, x=sums, out=e.out)


@emits("BatchNormalization")
def batch_normalization(e: Emission, x: Value, scale: Value, shift: Value) -> QuantizedTensor:
    return affine(e, x, scale.array, shift.array)


def affine(e: Emission, x: Value, scale: Array | float, shift: Array | float) -> QuantizedTensor:
    """Computes `x * scale + shift` along the last axis.

    nnlib's batch norm rounds all the factors to one 8-bit grid. The smallest depthwise filter has a scale for each.
    """
    image = with_depth(e, x)
    filters = np.zeros((image.shape[3], 1, 2, 3), np.float32)
    filters[:, 0, 0, 1] = np.ravel(scale)  # the cell that SAME padding puts over the pixel
    biases = np.broadcast_to(np.ravel(shift), len(filters))
    operands = _operands(e, image, filters, None, biases, _DEPTHWISE)
    return e.op("DepthwiseSupernode_8x8p32to8", image.shape, padding=NnlibPadding.SAME, stride=Extent(1, 1), **operands)


def with_depth(e: Emission, x: Value) -> QuantizedTensor:
    """Returns a value with its last axis as the depth."""
    held, depth = e.tensor(x), x.dims[-1] if x.rank else 1
    return held if held.shape[3] == depth else e.shaped(x, (x.size // depth, depth))


def _operands(
    e: Emission,
    x: QuantizedTensor,
    filters: Array,
    params: QuantParams | None,
    bias: Array,
    perm: Shape,
    *,
    per_channel: bool = True,
) -> dict[str, Any]:
    """Returns what every convolution takes."""
    offsets = np.abs(bias.astype(np.float64)) + (e.out.max - e.out.min)
    weights = ranges.quantized_filter(filters, params, offsets / (_HEADROOM * x.scale), per_channel=per_channel)
    product_scale = x.scale * weights.range.scale
    out = ranges.no_finer_than(
        product_scale, e.out
    )  # nnlib rounds the output's zero point to a multiple of the product's scale
    unit = ranges.range_of(offsets.max() / _HEADROOM, 0).scale  # nnlib rescales the bias for each channel
    bias_values = np.rint(bias.astype(np.float64) / unit).astype(np.int32)
    operands: dict[str, NnlibOperand] = {
        "x": x,
        "w": e.net.quantized(weights.values.transpose(perm), weights.range, f"{e.name}/filter"),
        "bias": e.net.quantized(bias_values, Range(-(2**31) * unit, 2**31 * unit), f"{e.name}/bias"),
        "out": out,
    }
    return operands if weights.scales is None else operands | {"scales": weights.scales}
