"""Activation layers, computed as the runtime does where that overflows or loses digits."""

from collections.abc import Callable

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import ModelError
from modelbuild.runtime.kernels.activations import sigmoid
from modelbuild.targets.barracuda.model import Activation, Layer, Type
from modelbuild.targets.barracuda.simulator.axes import chosen_axis
from modelbuild.targets.barracuda.simulator.lossy import clamp, log_softmax, softmax
from modelbuild.targets.barracuda.simulator.table import simulates


def _erf(x: Array) -> Array:
    """Follows Abramowitz and Stegun's formula 7.1.26."""
    t = 1 / (1 + 0.3275911 * np.abs(x))
    tail = t * np.polyval([1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592], t)
    return np.asarray(np.sign(x) * (1 - tail * np.exp(-x * x)))


def _sloped(x: Array, slope: Array | float) -> Array:
    # The fast back ends avoid a branch, so minus infinity gives NaN.
    one = np.float32(1)
    return np.asarray((one + slope) / 2 * x + (one - slope) / 2 * np.abs(x))


def _leaky_relu(layer: Layer, x: Array) -> Array:
    if layer.alpha > 1:
        raise ModelError(f"the slope is {layer.alpha}, expected at most 1")
    return _sloped(x, layer.alpha)


PLAIN: dict[Activation, Callable[[Array], Array]] = {
    Activation.Identity: lambda x: x,
    Activation.Relu: lambda x: (x + np.abs(x)) / 2,
    Activation.Relu6: lambda x: (np.abs(x) - np.abs(x - 6) + 6) / 2,
    Activation.Tanh: np.tanh,
    Activation.Sigmoid: sigmoid,
    Activation.Swish: lambda x: x * sigmoid(x),
    Activation.Softplus: lambda x: np.log(np.exp(x) + 1),
    Activation.Abs: np.abs,
    Activation.Neg: np.negative,
    Activation.Ceil: np.ceil,
    Activation.Floor: np.floor,
    Activation.Round: np.rint,
    Activation.Reciprocal: np.reciprocal,
    Activation.Sqrt: np.sqrt,
    Activation.Exp: np.exp,
    Activation.Log: np.log,
    Activation.Acos: np.arccos,
    Activation.Acosh: lambda x: np.log(x + np.sqrt(x * x - 1)),
    Activation.Asin: np.arcsin,
    Activation.Asinh: lambda x: np.log(x + np.sqrt(x * x + 1)),
    Activation.Atan: np.arctan,
    Activation.Atanh: lambda x: np.log((1 + x) / (1 - x)) / 2,
    Activation.Cos: np.cos,
    Activation.Cosh: np.cosh,
    Activation.Sin: np.sin,
    Activation.Sinh: lambda x: (np.exp(x) - np.exp(-x)) / 2,
    Activation.Tan: np.tan,
    Activation.Erf: _erf,
}

_PARAMETRIC: dict[Activation, Callable[..., Array]] = {
    Activation.Softmax: lambda layer, x: softmax(x, chosen_axis(layer)),
    Activation.LogSoftmax: lambda layer, x: log_softmax(x, chosen_axis(layer)),
    Activation.Elu: lambda layer, x: np.where(x <= 0, layer.alpha * (np.exp(x) - 1), x),
    Activation.Selu: lambda layer, x: layer.beta * np.where(x <= 0, layer.alpha * np.exp(x) - layer.alpha, x),
    Activation.HardSigmoid: lambda layer, x: clamp(layer.alpha * x + layer.beta, 0, 1),
    Activation.Clip: lambda layer, x: clamp(x, layer.alpha, layer.beta),
    Activation.Pow: lambda layer, x: np.power(x, layer.alpha),
    Activation.LeakyRelu: _leaky_relu,
    Activation.PRelu: lambda layer, x, slope: _sloped(x, np.resize(slope, x.shape)),  # repeats along the flat input
}


@simulates(Type.Activation)
def activate(layer: Layer, x: Array, *others: Array) -> Array:
    if layer.activation in PLAIN:
        return PLAIN[layer.activation](x)
    return _PARAMETRIC[layer.activation](layer, x, *others)
