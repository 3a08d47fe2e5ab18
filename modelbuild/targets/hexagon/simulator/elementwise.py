"""Arithmetic, activations and normalisations."""

import math
from collections.abc import Callable

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import ModelError, require
from modelbuild.runtime.kernels import activations
from modelbuild.targets.hexagon.nnlib import Range
from modelbuild.targets.hexagon.simulator.nodes import NnlibNode
from modelbuild.targets.hexagon.simulator.quantized import Quantized, fixed, nudged, quantize, quantize_to_fit
from modelbuild.targets.hexagon.simulator.table import floats, number, simulates

_UNIT = Range(0.0, 1.0)


# Each operator's function, and the finest scale that its result can have, from the operands' scales.
_ARITHMETIC: dict[str, tuple[Callable[[Array, Array], Array], Callable[[float, float], float]]] = {
    # A sum's factors have 14 bits, so with a finer result the smaller operand is off by several steps, or lost.
    "QuantizedAdd_8p8to8": (np.add, lambda a, b: max(a, b) / 256),
    "QuantizedSub_8p8to8": (np.subtract, lambda a, b: max(a, b) / 256),
    "QuantizedMul_8x8to8": (np.multiply, lambda a, b: a * b),
    "QuantizedDiv_8": (np.divide, lambda a, b: 0),
    "QuantizedMinimum_8": (np.minimum, lambda a, b: max(a, b) / 8),
    "QuantizedMaximum_8": (np.maximum, lambda a, b: max(a, b) / 8),
}


@simulates(*_ARITHMETIC)
def arithmetic(node: NnlibNode, *, a: Quantized, b: Quantized, out: Range | None = None) -> Quantized:
    # Without a range nnlib searches for one that holds the results. The tightest stands in for it here.
    if np.broadcast_shapes(a.shape, b.shape) not in (a.shape, b.shape):
        raise ModelError(f"nnlib cannot broadcast both {list(a.shape)} and {list(b.shape)}")
    if node.type == "QuantizedDiv_8" and (b.shape[:3] != (1, 1, 1) or not b.centred.all()):
        raise ModelError(f"the divisor has shape {list(b.shape)}, expected one non-zero number or one for each channel")
    function, finest_scale = _ARITHMETIC[node.type]
    if out and out.scale <= finest_scale(a.scale, b.scale):
        raise ModelError(f"the output range {list(out)} is too narrow beside its inputs', and nnlib fails or is wrong")
    values = function(a.dequantized, b.dequantized)
    return quantize(values, fixed(out)) if out else quantize_to_fit(values)


@simulates("QuantizedRelu_8", "QuantizedReluX_8", "QuantizedClamp_8")
def clamp(node: NnlibNode, *, x: Quantized, low: Array | None = None, high: Array | None = None) -> Quantized:
    ends = np.array([0 if low is None else number(low), np.inf if high is None else number(high)])
    return x.with_values(np.clip(x.values, *quantize(ends, x.range).values))


@simulates("QuantizedPRelu_8")
def prelu(node: NnlibNode, *, x: Quantized, slopes: Array) -> Quantized:
    factors = floats(slopes)
    low, high = x.range
    return _leak(x, factors, Range(low * factors.max(), max(high, low * factors.min())))


@simulates("QuantizedPRelu_8_V2")
def prelu_with_range(node: NnlibNode, *, x: Quantized, slopes: Quantized, out: Range) -> Quantized:
    return _leak(x, slopes.dequantized.ravel(), out)


def _leak(x: Quantized, slopes: Array, out: Range) -> Quantized:
    if len(slopes) != x.shape[3]:
        raise ModelError(f"there are {len(slopes)} slopes, expected one for each of the {x.shape[3]} channels")
    return quantize(activations.leaky_relu(x.dequantized, slopes), nudged(out))


@simulates("QuantizedHardSwish_8")
def hard_swish(node: NnlibNode, *, x: Quantized, out: Range) -> Quantized:
    return _through_table(x, lambda level: level * np.clip(level / 6 + 0.5, 0, 1), out)


@simulates("QuantizedSigmoid_8")
def sigmoid(node: NnlibNode, *, x: Quantized) -> Quantized:
    return _through_table(x, activations.sigmoid, _UNIT)


@simulates("QuantizedTanh_8")
def tanh(node: NnlibNode, *, x: Quantized) -> Quantized:
    return _through_table(x, np.tanh, Range(-1.0, 128 / 127))


@simulates("Requantize_8to8")
def requantize(node: NnlibNode, *, x: Quantized, out: Range) -> Quantized:
    require(nudged(out) == out, f"the zero point is not an integer in the range {list(out)}")
    if x.scale >= out.scale * 2**15:
        raise ModelError(f"the range {list(out)} is over 32768 times narrower than its input's, {list(x.range)}")
    return _through_table(x, np.positive, out)


def _through_table(x: Quantized, function: Callable[[Array], Array], out: Range) -> Quantized:
    levels = x.with_values(np.arange(256, dtype=np.uint8)).dequantized
    return Quantized(quantize(function(levels), out).values[x.values], out)


@simulates("QuantizedSqrt_8", "QuantizedRecip_8")
def power(node: NnlibNode, *, x: Quantized) -> Quantized:
    values = x.dequantized ** (0.5 if node.type == "QuantizedSqrt_8" else -1)
    if not (np.isfinite(values) & (values >= 0)).all():
        raise ModelError(f"an input is {x.dequantized.min():g}, and only positive inputs are simulated")
    return quantize_to_fit(values)


@simulates("QuantizedSoftmax_8")
def softmax(node: NnlibNode, *, x: Quantized, beta: Array | None = None) -> Quantized:
    scale = x.scale * (1 if beta is None else number(beta))
    if scale >= 256 * math.log(2) or x.shape[3] > 1 << 16:
        raise ModelError(f"nnlib takes at most 65536 classes and a scale below 177, not {x.shape[3]} and {scale:.3g}")
    return quantize(activations.softmax(x.centred * scale, 3), _UNIT)


@simulates("QuantizedInstanceNorm_8")
def instance_norm(node: NnlibNode, *, x: Quantized) -> Quantized:
    """nnlib adds no epsilon to the variance: it only sets a constant channel to zero."""
    require(min(x.shape[1:3]) >= 2, "nnlib returns zeros for some images of one row or one column")
    return quantize_to_fit(activations.standardize(x.centred, (1, 2), 1e-20))
