"""Operators that pass int32 tensors between them, as in TensorFlow's older quantized graphs."""

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.runtime.kernels.convolution import conv2d, depthwise_conv2d
from modelbuild.targets.hexagon.nnlib import Range
from modelbuild.targets.hexagon.simulator.nodes import NnlibNode
from modelbuild.targets.hexagon.simulator.quantized import Quantized, measured, nudged, quantize, quantize_to_fit
from modelbuild.targets.hexagon.simulator.table import height_and_width, simulates, window_pads


@simulates("QuantizedConv2d_8x8to32", "QuantizedDepthwiseConv2d_8x8to32")
def convolution(node: NnlibNode, *, x: Quantized, w: Quantized, stride: Array) -> Quantized:
    convolve = conv2d if node.type == "QuantizedConv2d_8x8to32" else depthwise_conv2d
    strides = height_and_width(stride)
    pads = window_pads(node, x.shape, w.shape[:2], strides)
    return _int32(convolve(x.centred, w.centred, strides, pads=pads), x.scale * w.scale)


@simulates("QuantizedBatchMatMul_8x8to32")
def matmul(node: NnlibNode, *, a: Quantized, b: Quantized) -> Quantized:
    return _int32(a.centred @ b.centred, a.scale * b.scale)


@simulates("QuantizedBiasAdd_8p8to32")
@simulates("QuantizedBiasAdd_32p32to32", int32=("x", "bias"))
def bias_add(node: NnlibNode, *, x: Quantized, bias: Quantized) -> Quantized:
    scale = max(map(abs, (*x.range, *bias.range))) / 2**30
    return _int32((x.dequantized + bias.dequantized) / scale, scale)


def _int32(steps: Array, scale: float) -> Quantized:
    return Quantized(np.rint(steps).astype(np.int32), Range(-(2**31) * scale, 2**31 * scale))


@simulates("RequantizationRange_32", int32=("x",))
def range_of(node: NnlibNode, *, x: Quantized) -> Range:
    return measured(x.dequantized)


@simulates("Requantize_32to8", "QuantizeDownAndShrinkRange_32to8", int32=("x",))
def narrow(node: NnlibNode, *, x: Quantized, out: Range | None = None) -> Quantized:
    return quantize(x.dequantized, nudged(out)) if out else quantize_to_fit(x.dequantized)
