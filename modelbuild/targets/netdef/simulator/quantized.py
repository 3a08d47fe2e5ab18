"""MACE's uint8 kernels, with the integer arithmetic of their arm64 forms."""

import math
from dataclasses import replace

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import ModelError, require
from modelbuild.base.frozen import frozen
from modelbuild.formats.mace.format import DataType, Eltwise, Pooling, Reduce
from modelbuild.runtime.kernels import activations, convolution, pooling
from modelbuild.targets.netdef.simulator import movement, reductions, resampling, spatial
from modelbuild.targets.netdef.simulator.context import KERNELS, Ints, KernelContext, kernel

UINT8 = (DataType.UINT8,)
_TOP = 255
_PROBABILITY_SCALE = float(np.float32(1 / _TOP))
_FEWEST_ROUNDED_CLASSES = 32  # below this, Softmax truncates


@frozen
class QuantizedArray:
    """Integers that stand for `scale * (values - zero_point)`."""

    values: Array
    scale: float
    zero_point: int

    @property
    def centred(self) -> Array:
        return self.values.astype(np.int32) - self.zero_point

    @property
    def floats(self) -> Array:
        return self.centred.astype(np.float32) * np.float32(self.scale)

    def transpose(self, order: Ints) -> "QuantizedArray":
        return replace(self, values=self.values.transpose(order))

    def holding(self, values: Array) -> "QuantizedArray":
        """Returns other values with these quantization parameters, rounded half up and saturated."""
        whole = np.floor(values + 0.5) if values.dtype.kind == "f" else values
        return replace(self, values=np.clip(whole, 0, _TOP).astype(np.uint8))

    def nearest(self, floats: Array) -> "QuantizedArray":
        return self.holding(floats * (1 / np.float32(self.scale)) + np.float32(self.zero_point))


def _output_params(op: KernelContext) -> QuantizedArray:
    info = op.definition.quantize_info
    require(info and info[0].scale > 0, "the operator needs a quantize_info with a positive scale")
    return QuantizedArray(np.empty(0, np.uint8), info[0].scale, info[0].zero_point)


def _requantized(
    op: KernelContext, sums: Array, x: QuantizedArray, weights: QuantizedArray, *, in_float: bool = False
) -> QuantizedArray:
    """Scales int32 sums by a Q31 multiplier and a shift, each of which rounds, or else by one float product."""
    params = _output_params(op)
    multiplier = float(np.float32(x.scale) * np.float32(weights.scale) / np.float32(params.scale))
    require(0 < multiplier < 1, f"input scale x weight scale / output scale is {multiplier:.3g}, and must be below 1")
    require(np.abs(sums).max() < 2**31, "the sums overflow 32 bits")
    if in_float:
        return params.holding(sums.astype(np.float32) * multiplier + params.zero_point)
    fraction, exponent = math.frexp(multiplier)
    high = (sums * round(fraction * 2**31) + 2**30) >> 31
    shifted = np.sign(high) * ((np.abs(high) + (1 << -exponent >> 1)) >> -exponent)
    return params.holding(shifted + params.zero_point)


def _bias(bias: QuantizedArray | None, x: QuantizedArray, weights: QuantizedArray) -> Array | int:
    # A convolution brings its bias to the scale of its sums, unless the two are within 1e-6.
    if bias is None:
        return 0
    scale = x.scale * weights.scale
    return bias.values if abs(scale - bias.scale) <= 1e-6 else np.rint(bias.values * bias.scale / scale).astype(int)


def _require_no_activation(op: KernelContext, *, activation: str = "NOOP", max_limit: float = 0.0) -> None:
    params = _output_params(op)
    clamps = {"NOOP": True, "RELU": not params.zero_point}
    clamps["RELUX"] = not params.zero_point and params.scale * (_TOP - 1) <= max_limit
    require(clamps.get(activation), f"the uint8 kernel ignores {activation}, and the output range does not imply it")


@kernel("Quantize", takes=UINT8)
def quantize(op: KernelContext, x: Array, *, find_range_every_time: int = 0) -> QuantizedArray:
    if not find_range_every_time:
        return _output_params(op).nearest(x)
    low, high = min(x.min(), np.float32(0)), max(x.max(), np.float32(0))
    scale = float((high - low) / np.float32(_TOP))
    require(scale > 0, "an input of zeros gives it a scale of 0")
    return QuantizedArray(x, scale, round(-low / scale)).nearest(x)


@kernel("Dequantize", takes=(DataType.UINT8, DataType.INT32))
def dequantize(op: KernelContext, x: QuantizedArray) -> Array:
    require(op.output_types == [DataType.FLOAT], f"output_type is {op.output_types}, expected float32")
    return x.floats


@kernel("Conv2D", takes=UINT8)
def conv2d(
    op: KernelContext, x: QuantizedArray, weights: QuantizedArray, bias: QuantizedArray | None = None
) -> QuantizedArray:
    op.call(_require_no_activation)
    slide = op.call(spatial.window, x.values, weights.values.shape[1:3])
    require(slide.dilations == (1, 1), "the uint8 kernel has no dilation")
    require(weights.values.all(), "the fast integer product is wrong for weights with the quantized value 0")
    spatial.require_unpadded_if_pointwise(op, weights.values.shape[1:3], slide)
    sums = convolution.conv2d(x.centred, weights.centred.transpose(1, 2, 3, 0), *slide)
    return _requantized(op, sums + _bias(bias, x, weights), x, weights)


@kernel("DepthwiseConv2d", takes=UINT8)
def depthwise_conv2d(
    op: KernelContext, x: QuantizedArray, weights: QuantizedArray, bias: QuantizedArray | None = None
) -> QuantizedArray:
    op.call(_require_no_activation)
    slide = op.call(spatial.window, x.values, weights.values.shape[:2])
    sums = convolution.depthwise_conv2d(x.centred, weights.centred, *slide) + _bias(bias, x, weights)
    if slide.dilations == (1, 1):
        return _requantized(op, sums, x, weights)
    return _output_params(op).nearest(sums * x.scale * weights.scale)


@kernel("FullyConnected", takes=UINT8)
def fully_connected(
    op: KernelContext, x: QuantizedArray, weights: QuantizedArray, bias: QuantizedArray | None = None
) -> QuantizedArray:
    op.call(_require_no_activation)
    row, wanted = weights.values.shape[1:], op.image(x.values).shape[1:]
    require(row == wanted, f"a row of the weights has shape {list(row)}, expected {list(wanted)}")
    sums = convolution.matmul(x.centred.reshape(len(x.values), -1), weights.centred.reshape(len(weights.values), -1).T)
    if bias is not None:
        scale = x.scale * weights.scale
        require(math.isclose(bias.scale, scale, rel_tol=1e-3), f"the bias scale is {bias.scale:g}, expected {scale:g}")
        sums += bias.values
    return _requantized(op, sums[:, None, None], x, weights, in_float=True)


@kernel("MatMul", takes=UINT8)
def matmul(
    op: KernelContext, a: QuantizedArray, b: QuantizedArray, bias: QuantizedArray | None = None
) -> QuantizedArray:
    require(bias is None, "the uint8 kernel ignores its bias")
    sums = op.call(reductions.matmul, a.centred, b.centred)
    return (
        QuantizedArray(sums, a.scale * b.scale, 0)
        if op.output_types == [DataType.INT32]
        else _requantized(op, sums, a, b)
    )


@kernel("Eltwise", takes=UINT8)
def eltwise(op: KernelContext, a: QuantizedArray, b: QuantizedArray, *, type: int) -> QuantizedArray:
    require(type in (Eltwise.SUM, Eltwise.SUB), "the uint8 kernel only adds and subtracts")
    require(a.values.shape == b.values.shape, "the uint8 kernel does not broadcast")
    return _output_params(op).nearest(a.floats + b.floats if type == Eltwise.SUM else a.floats - b.floats)


@kernel("BiasAdd", takes=UINT8)
def bias_add(op: KernelContext, x: QuantizedArray, bias: QuantizedArray) -> QuantizedArray:
    return _output_params(op).nearest(x.floats + bias.floats)


@kernel("Concat", takes=UINT8)
def concat(op: KernelContext, *parts: QuantizedArray) -> QuantizedArray:
    params = _output_params(op)
    return params.nearest(op.call(movement.concat, *(part.floats for part in parts)))


@kernel("Activation", takes=UINT8)
def standalone_activation(
    op: KernelContext, x: QuantizedArray, *, activation: str = "NOOP", max_limit: float = 0.0
) -> QuantizedArray:
    if activation == "SIGMOID":
        require(x.scale * _TOP < 88, "the uint8 sigmoid overflows on a range wider than 88")
        return _probabilities(np.floor(activations.sigmoid(x.floats) * _TOP))
    if activation not in ("RELU", "RELUX"):
        raise ModelError(f"the uint8 kernel lacks the activation {activation}")
    return x.nearest(np.clip(x.floats, 0, max_limit if activation == "RELUX" else None))


@kernel("Softmax", takes=UINT8)
def softmax(op: KernelContext, x: QuantizedArray, *, use_log: int = 0) -> QuantizedArray:
    require(x.values.ndim in (2, 4) and not use_log, "the uint8 kernel takes rank 2 or 4, and has no logarithm")
    shares = activations.softmax(x.floats, -1)
    return _probabilities(np.floor(shares * _TOP) if shares.shape[-1] < _FEWEST_ROUNDED_CLASSES else shares * 256)


def _probabilities(values: Array) -> QuantizedArray:
    return QuantizedArray(values, _PROBABILITY_SCALE, 0).holding(values)


@kernel("Pooling", takes=UINT8)
def pool(
    op: KernelContext, x: QuantizedArray, *, kernels: Ints, pooling_type: int = Pooling.AVERAGE, round_mode: int = 1
) -> QuantizedArray:
    slide = op.call(spatial.window, x.values, kernels, round_mode == 1)
    require(slide.dilations == (1, 1), "the uint8 kernel has no dilation")
    if pooling_type == Pooling.MAX:
        return x.holding(pooling.max_pool(x.values, kernels, *slide))
    return x.holding(pooling.average_pool(x.values, kernels, *slide))


@kernel("Reduce", takes=UINT8)
def reduce(op: KernelContext, x: QuantizedArray, *, reduce_type: int = Reduce.MEAN) -> QuantizedArray:
    require(reduce_type != Reduce.PROD, "the uint8 kernel has no product")
    if reduce_type == Reduce.SUM:
        return _output_params(op).nearest(op.call(reductions.reduce, x.floats))
    return x.holding(op.call(reductions.reduce, x.values.astype(np.float64)))  # it adds in 32 bits


@kernel("Pad", "Transpose", "Gather", takes=UINT8)
def with_same_params(op: KernelContext, x: QuantizedArray, *indices: QuantizedArray | Array) -> QuantizedArray:
    plain = [index.values if isinstance(index, QuantizedArray) else index for index in indices]
    return x.nearest(op.call(KERNELS[op.type, DataType.FLOAT], x.floats, *plain))


@kernel("Squeeze", "DepthToSpace", "SpaceToDepth", "SpaceToBatchND", "BatchToSpaceND", takes=UINT8)
def relabelled(op: KernelContext, x: QuantizedArray) -> QuantizedArray:
    """Moves the quantized values, and gives the result whatever quantization parameters the file declares."""
    require(op.arguments.get("mode", "DCR") == "DCR", "the uint8 kernel has the DCR order only")
    return _output_params(op).holding(op.call(KERNELS[op.type, DataType.FLOAT], x.centred) + x.zero_point)


@kernel("ResizeBilinear", takes=UINT8)
def resize_bilinear(op: KernelContext, x: QuantizedArray, size: QuantizedArray | None = None) -> QuantizedArray:
    return _output_params(op).holding(op.call(resampling.resize_bilinear, x.values.astype(np.float32)))
