"""MACE's uint8 kernels, with the integer arithmetic of their arm64 forms."""

import math
from dataclasses import dataclass, replace

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import ModelError, require
from modelbuild.formats.mace.format import DataType, Eltwise, Pooling, Reduce
from modelbuild.runtime.kernels import activations, convolution, pooling
from modelbuild.targets.netdef.simulator import movement, reductions, resampling, spatial
from modelbuild.targets.netdef.simulator.step import KERNELS, Ints, KernelContext, kernel

UINT8 = (DataType.UINT8,)
_TOP = 255
_PROBABILITY_SCALE = float(np.float32(1 / _TOP))
_FEWEST_ROUNDED_CLASSES = 32  # below this, Softmax truncates


@dataclass(frozen=True)
class Codes:
    """Integers that stand for `scale * (values - zero_point)`."""

    values: Array
    scale: float
    zero_point: int

    @property
    def centred(self) -> Array:
        return self.values.astype(np.int32) - self.zero_point

    @property
    def real(self) -> Array:
        return self.centred.astype(np.float32) * np.float32(self.scale)

    def holding(self, values: Array) -> "Codes":
        """Other codes on this grid, rounded half up and saturated."""
        whole = np.floor(values + 0.5) if values.dtype.kind == "f" else values
        return replace(self, values=np.clip(whole, 0, _TOP).astype(np.uint8))

    def nearest(self, real: Array) -> "Codes":
        return self.holding(real * (1 / np.float32(self.scale)) + np.float32(self.zero_point))


def _output_grid(step: KernelContext) -> Codes:
    info = step.definition.quantize_info
    require(info and info[0].scale > 0, "the operator needs a quantize_info with a positive scale")
    return Codes(np.empty(0, np.uint8), info[0].scale, info[0].zero_point)


def _requantized(step: KernelContext, sums: Array, x: Codes, weights: Codes, *, in_float: bool = False) -> Codes:
    """Scale int32 sums by a Q31 multiplier and a shift, each of which rounds, or else by one float product."""
    quant_params = _output_grid(step)
    multiplier = float(np.float32(x.scale) * np.float32(weights.scale) / np.float32(quant_params.scale))
    require(0 < multiplier < 1, f"input scale x weight scale / output scale is {multiplier:.3g}, and must be below 1")
    require(np.abs(sums).max() < 2**31, "the sums overflow 32 bits")
    if in_float:
        return quant_params.holding(sums.astype(np.float32) * multiplier + quant_params.zero_point)
    fraction, exponent = math.frexp(multiplier)
    high = (sums * round(fraction * 2**31) + 2**30) >> 31
    shifted = np.sign(high) * ((np.abs(high) + (1 << -exponent >> 1)) >> -exponent)
    return quant_params.holding(shifted + quant_params.zero_point)


def _bias(bias: Codes | None, x: Codes, weights: Codes) -> Array | int:
    """A convolution brings its bias to the scale of its sums, unless the two are within 1e-6."""
    if bias is None:
        return 0
    scale = x.scale * weights.scale
    return bias.values if abs(scale - bias.scale) <= 1e-6 else np.rint(bias.values * bias.scale / scale).astype(int)


def _require_no_activation(step: KernelContext, *, activation: str = "NOOP", max_limit: float = 0.0) -> None:
    quant_params = _output_grid(step)
    clamps = {"NOOP": True, "RELU": not quant_params.zero_point}
    clamps["RELUX"] = not quant_params.zero_point and quant_params.scale * (_TOP - 1) <= max_limit
    require(clamps.get(activation), f"the uint8 kernel ignores {activation}, and the output range does not imply it")


@kernel("Quantize", takes=UINT8)
def quantize(step: KernelContext, x: Array, *, find_range_every_time: int = 0) -> Codes:
    if not find_range_every_time:
        return _output_grid(step).nearest(x)
    low, high = min(x.min(), np.float32(0)), max(x.max(), np.float32(0))
    scale = float((high - low) / np.float32(_TOP))
    require(scale > 0, "an input of zeros gives it a scale of 0")
    return Codes(x, scale, round(-low / scale)).nearest(x)


@kernel("Dequantize", takes=(DataType.UINT8, DataType.INT32))
def dequantize(step: KernelContext, x: Codes) -> Array:
    require(step.output_types == [DataType.FLOAT], f"output_type is {step.output_types}, expected float32")
    return x.real


@kernel("Conv2D", takes=UINT8)
def conv2d(step: KernelContext, x: Codes, weights: Codes, bias: Codes | None = None) -> Codes:
    step.call(_require_no_activation)
    slide = step.call(spatial.window, x.values, weights.values.shape[1:3])
    require(slide.dilations == (1, 1), "the uint8 kernel has no dilation")
    require(weights.values.all(), "the fast integer product is wrong for weights with the quantized value 0")
    spatial.require_unpadded_if_pointwise(step, weights.values.shape[1:3], slide)
    sums = convolution.conv2d(x.centred, weights.centred.transpose(1, 2, 3, 0), *slide)
    return _requantized(step, sums + _bias(bias, x, weights), x, weights)


@kernel("DepthwiseConv2d", takes=UINT8)
def depthwise_conv2d(step: KernelContext, x: Codes, weights: Codes, bias: Codes | None = None) -> Codes:
    step.call(_require_no_activation)
    slide = step.call(spatial.window, x.values, weights.values.shape[:2])
    sums = convolution.depthwise_conv2d(x.centred, weights.centred, *slide) + _bias(bias, x, weights)
    if slide.dilations == (1, 1):
        return _requantized(step, sums, x, weights)
    return _output_grid(step).nearest(sums * x.scale * weights.scale)


@kernel("FullyConnected", takes=UINT8)
def fully_connected(step: KernelContext, x: Codes, weights: Codes, bias: Codes | None = None) -> Codes:
    step.call(_require_no_activation)
    row, wanted = weights.values.shape[1:], step.image(x.values).shape[1:]
    require(row == wanted, f"a row of the weights has shape {list(row)}, expected {list(wanted)}")
    sums = convolution.matmul(x.centred.reshape(len(x.values), -1), weights.centred.reshape(len(weights.values), -1).T)
    if bias is not None:
        scale = x.scale * weights.scale
        require(math.isclose(bias.scale, scale, rel_tol=1e-3), f"the bias scale is {bias.scale:g}, expected {scale:g}")
        sums += bias.values
    return _requantized(step, sums[:, None, None], x, weights, in_float=True)


@kernel("MatMul", takes=UINT8)
def matmul(step: KernelContext, a: Codes, b: Codes, bias: Codes | None = None) -> Codes:
    require(bias is None, "the uint8 kernel ignores its bias")
    sums = step.call(reductions.matmul, a.centred, b.centred)
    return (
        Codes(sums, a.scale * b.scale, 0) if step.output_types == [DataType.INT32] else _requantized(step, sums, a, b)
    )


@kernel("Eltwise", takes=UINT8)
def eltwise(step: KernelContext, a: Codes, b: Codes, *, type: int) -> Codes:
    require(type in (Eltwise.SUM, Eltwise.SUB), "the uint8 kernel only adds and subtracts")
    require(a.values.shape == b.values.shape, "the uint8 kernel does not broadcast")
    return _output_grid(step).nearest(a.real + b.real if type == Eltwise.SUM else a.real - b.real)


@kernel("BiasAdd", takes=UINT8)
def bias_add(step: KernelContext, x: Codes, bias: Codes) -> Codes:
    return _output_grid(step).nearest(x.real + bias.real)


@kernel("Concat", takes=UINT8)
def concat(step: KernelContext, *parts: Codes) -> Codes:
    quant_params = _output_grid(step)
    return quant_params.nearest(step.call(movement.concat, *(part.real for part in parts)))


@kernel("Activation", takes=UINT8)
def standalone_activation(step: KernelContext, x: Codes, *, activation: str = "NOOP", max_limit: float = 0.0) -> Codes:
    if activation == "SIGMOID":
        require(x.scale * _TOP < 88, "the uint8 sigmoid overflows on a range wider than 88")
        return _probabilities(np.floor(activations.sigmoid(x.real) * _TOP))
    if activation not in ("RELU", "RELUX"):
        raise ModelError(f"the uint8 kernel lacks the activation {activation}")
    return x.nearest(np.clip(x.real, 0, max_limit if activation == "RELUX" else None))


@kernel("Softmax", takes=UINT8)
def softmax(step: KernelContext, x: Codes, *, use_log: int = 0) -> Codes:
    require(x.values.ndim in (2, 4) and not use_log, "the uint8 kernel takes rank 2 or 4, and has no logarithm")
    shares = activations.softmax(x.real, -1)
    return _probabilities(np.floor(shares * _TOP) if shares.shape[-1] < _FEWEST_ROUNDED_CLASSES else shares * 256)


def _probabilities(codes: Array) -> Codes:
    return Codes(codes, _PROBABILITY_SCALE, 0).holding(codes)


@kernel("Pooling", takes=UINT8)
def pool(
    step: KernelContext, x: Codes, *, kernels: Ints, pooling_type: int = Pooling.AVERAGE, round_mode: int = 1
) -> Codes:
    slide = step.call(spatial.window, x.values, kernels, round_mode == 1)
    require(slide.dilations == (1, 1), "the uint8 kernel has no dilation")
    if pooling_type == Pooling.MAX:
        return x.holding(pooling.max_pool(x.values, kernels, *slide))
    return x.holding(pooling.average_pool(x.values, kernels, *slide))


@kernel("Reduce", takes=UINT8)
def reduce(step: KernelContext, x: Codes, *, reduce_type: int = Reduce.MEAN) -> Codes:
    require(reduce_type != Reduce.PROD, "the uint8 kernel has no product")
    if reduce_type == Reduce.SUM:
        return _output_grid(step).nearest(step.call(reductions.reduce, x.real))
    return x.holding(step.call(reductions.reduce, x.values.astype(np.float64)))  # it adds in 32 bits


@kernel("Pad", "Transpose", "Gather", takes=UINT8)
def on_the_same_grid(step: KernelContext, x: Codes, *indices: Codes | Array) -> Codes:
    plain = [index.values if isinstance(index, Codes) else index for index in indices]
    return x.nearest(step.call(KERNELS[step.type, DataType.FLOAT], x.real, *plain))


@kernel("Squeeze", "DepthToSpace", "SpaceToDepth", "SpaceToBatchND", "BatchToSpaceND", takes=UINT8)
def relabelled(step: KernelContext, x: Codes) -> Codes:
    """These move codes, and the result has whatever grid the file declares."""
    require(step.arguments.get("mode", "DCR") == "DCR", "the uint8 kernel has the DCR order only")
    return _output_grid(step).holding(step.call(KERNELS[step.type, DataType.FLOAT], x.centred) + x.zero_point)


@kernel("ResizeBilinear", takes=UINT8)
def resize_bilinear(step: KernelContext, x: Codes, size: Codes | None = None) -> Codes:
    return _output_grid(step).holding(step.call(resampling.resize_bilinear, x.values.astype(np.float32)))
