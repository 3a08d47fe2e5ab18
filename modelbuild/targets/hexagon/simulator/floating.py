"""Operators on float tensors, which the DSP runs on its scalar unit."""

from collections.abc import Callable, Mapping

import numpy as np

from modelbuild.arrays import Array
from modelbuild.errors import ModelError
from modelbuild.targets.hexagon.nnlib import INSTANCE_NORM_EPSILON, Range
from modelbuild.targets.hexagon.simulator.nodes import Node
from modelbuild.targets.hexagon.simulator.quantized import Quantized, nudged, quantize, quantize_to_fit
from modelbuild.targets.hexagon.simulator.table import floats, number, simulates
from modelbuild.targets.kernels import activations

_ARITHMETIC: Mapping[str, Callable[[Array, Array], Array]] = {
    "Add_f": np.add,
    "Sub_f": np.subtract,
    "Mul_f": np.multiply,
}


@simulates("Dequantize")
def to_float(node: Node, *, x: Quantized) -> Array:
    return x.real.astype(np.float32)


@simulates("Quantize", "AutoQuantize")
def from_float(node: Node, *, x: Array, out: Range | None = None) -> Quantized:
    values = floats(x).reshape(x.shape)
    return quantize(values, nudged(out)) if out else quantize_to_fit(values)


@simulates(*_ARITHMETIC)
def arithmetic(node: Node, *, a: Array, b: Array) -> Array:
    return _ARITHMETIC[node.type](a, b)


@simulates("InstanceNorm_f")
def instance_norm(node: Node, *, x: Array) -> Array:
    return activations.standardize(x, (1, 2), INSTANCE_NORM_EPSILON)


@simulates("Sigmoid_f")
def sigmoid(node: Node, *, x: Array) -> Array:
    return activations.sigmoid(x)


@simulates("Softmax_f", "LogSoftmax_f")
def softmax(node: Node, *, x: Array) -> Array:
    return (activations.softmax if node.type == "Softmax_f" else activations.log_softmax)(x, 3)


@simulates("LRN_f")
def local_response(node: Node, *, x: Array, window: Array, bias: Array, alpha: Array, beta: Array) -> Array:
    """The window's shape gives its reach, and its first value the divisor of alpha."""
    if window.shape[:3] != (1, 1, 1):
        raise ModelError("it is simulated across channels only")
    reach = (window.shape[3] - 1) // 2
    energy = activations.neighbour_sums(x * x, reach, reach) * (number(alpha) / float(floats(window)[0]))
    result: Array = x * (number(bias) + energy) ** -number(beta)
    return result
