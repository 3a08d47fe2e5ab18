"""Operators on float tensors, which the DSP runs on its scalar unit."""

from collections.abc import Callable, Mapping

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import ModelError, require
from modelbuild.runtime.kernels import activations
from modelbuild.targets.hexagon.nnlib import INSTANCE_NORM_EPSILON, Range
from modelbuild.targets.hexagon.simulator.nodes import NnlibNode
from modelbuild.targets.hexagon.simulator.quantized import Quantized, nudged, quantize, quantize_to_fit
from modelbuild.targets.hexagon.simulator.table import floats, integers, number, simulates

_ARITHMETIC: Mapping[str, Callable[[Array, Array], Array]] = {
    "Add_f": np.add,
    "Sub_f": np.subtract,
    "Mul_f": np.multiply,
    "Minimum_f": np.fmin,
    "Maximum_f": np.fmax,
}
_FUNCTIONS: Mapping[str, Callable[[Array], Array]] = {
    "Abs_f": np.abs,
    "Neg_f": np.negative,
    "Floor_f": np.floor,
    "Ceil_f": np.ceil,
    "Round_f": np.rint,
    "Sigmoid_f": activations.sigmoid,
    "Tanh_f": np.tanh,
}
_REDUCTIONS = {"Sum_f": np.add, "Max_f": np.fmax, "Min_f": np.fmin}
_SATURATES_UP_TO = 2.0**11  # times its range. Beyond that, Quantize's fixed-point values wrap around


@simulates("Dequantize")
def to_float(node: NnlibNode, *, x: Quantized) -> Array:
    return x.dequantized.astype(np.float32)


@simulates("Quantize", "AutoQuantize")
def from_float(node: NnlibNode, *, x: Array, out: Range | None = None) -> Quantized:
    values = floats(x).reshape(x.shape)
    if not np.abs(values).max() < (_SATURATES_UP_TO * (out.max - out.min) if out else np.inf):
        raise ModelError(f"the input reaches {np.abs(values).max():.3g}, and nnlib does not saturate that far")
    return quantize(values, nudged(out)) if out else quantize_to_fit(values)


@simulates(*_ARITHMETIC)
def arithmetic(node: NnlibNode, *, a: Array, b: Array) -> Array:
    if np.broadcast_shapes(a.shape, b.shape) not in (a.shape, b.shape):
        raise ModelError(f"broadcasting both {list(a.shape)} and {list(b.shape)} is not simulated")
    return _ARITHMETIC[node.type](a, b)


@simulates(*_FUNCTIONS)
def function(node: NnlibNode, *, x: Array) -> Array:
    return _FUNCTIONS[node.type](x)


@simulates("Clamp_f")
def clamp(node: NnlibNode, *, x: Array, low: Array, high: Array) -> Array:
    return np.asarray(np.fmin(np.fmax(x, number(low)), number(high)))


@simulates("CastFloat32ToInt32")
def to_integers(node: NnlibNode, *, x: Array) -> Array:
    return floats(x).reshape(x.shape).clip(-(2**31), 2**31 - 1).astype(np.int32)


@simulates("CastInt32ToFloat32")
def from_integers(node: NnlibNode, *, x: Array) -> Array:
    return x.astype(np.float32)


@simulates(*_REDUCTIONS)
def reduction(node: NnlibNode, *, x: Array, axes: Array) -> Array:
    return np.asarray(_REDUCTIONS[node.type].reduce(x, integers(axes), keepdims=True))


@simulates("MatMul_f")
def matmul(node: NnlibNode, *, a: Array, b: Array) -> Array:
    require(b.shape[:2] == (1, 1), f"the second operand has shape {list(b.shape)}, expected one matrix")
    return np.asarray(a @ b)


@simulates("InstanceNorm_f")
def instance_norm(node: NnlibNode, *, x: Array) -> Array:
    return activations.standardize(x, (1, 2), INSTANCE_NORM_EPSILON)


@simulates("Softmax_f", "LogSoftmax_f")
def softmax(node: NnlibNode, *, x: Array) -> Array:
    return (activations.softmax if node.type == "Softmax_f" else activations.log_softmax)(x, 3)


@simulates("LRN_f")
def local_response(node: NnlibNode, *, x: Array, window: Array, bias: Array, alpha: Array, beta: Array) -> Array:
    # The window's shape gives its reach, and its first value the divisor of alpha.
    require(window.shape[:3] == (1, 1, 1), f"the window has shape {list(window.shape)}, expected [1, 1, 1, channels]")
    if min(map(number, (bias, alpha, beta))) < 0:
        raise ModelError("nnlib refuses a negative bias, alpha or beta")
    reach = (window.shape[3] - 1) // 2
    squares = activations.neighbour_sums(x * x, reach, reach) if reach else x * x
    energy = squares * (number(alpha) / float(floats(window)[0]))
    return np.where(x == 0, x, x * (number(bias) + energy) ** -number(beta))
