"""Activations that were written out in arithmetic."""

import math

import numpy as np

from modelbuild.fusion.forms import product, times, x
from modelbuild.graph import Builder, Node, Value
from modelbuild.graph.patterns import Constant, Pattern, Scalar, op
from modelbuild.graph.rules import fuses
from modelbuild.lowering.per_tensor import clamp_of

_SLOPE_TOLERANCE = 1e-6  # two float32 halves of a slope of 1 need not add up to it


@fuses(op.Max(x, Scalar("low")), op.Min(x, Scalar("high")))
def bound(g: Builder, x: Value, low: float = -math.inf, high: float = math.inf) -> Value | None:
    """Turns a maximum or minimum with a number into a Clip or a Relu."""
    return g.Clip(x, low=low, high=high) if low < math.inf and high > -math.inf else None


@fuses(op["Clip", "Relu"](op["Clip", "Relu"](x).named("inner")))
def clip(g: Builder, x: Value, inner: Node) -> Value:
    """Merges two bounds in a row, as in ReLU6."""
    outer = clamp_of(g.replacing)
    low, high = np.clip(clamp_of(inner), *outer)
    return g.Clip(x, low=low, high=high)


def _scaled(term: Pattern) -> Pattern:
    return term | op.Neg(term) | op.Mul(term, Constant()) | op.Div(term, Constant())


_bent = op["Relu", "Abs"](op.Neg(x) | x) | op.Sub(x, op.Abs(x)) | op.Clip(x, low=-math.inf, high=0.0)
_ray = _scaled(_scaled(_bent)) | _scaled(x)
_sign_test = op["Greater", "GreaterOrEqual", "Less", "LessOrEqual"](x, 0)


@fuses(op["Add", "Sub", "Max", "Min"](_ray, _ray), op.Where(_sign_test, _scaled(x), _scaled(x)))
def leaky(g: Builder, x: Value) -> Value | None:
    """Fuses every form of PReLU and leaky ReLU. Each is straight on both sides of 0, so two points settle it."""
    if not x.is_float or x.is_constant or x.dims != g.replacing.result.dims:
        return None
    rising, falling = (_at(g, g.replacing.result, x, point).array for point in (1.0, -1.0))
    if not np.allclose(rising, 1, rtol=0, atol=_SLOPE_TOLERANCE) or not np.isfinite(falling).all():
        return None
    return g.PRelu(x, -falling)


def _at(g: Builder, value: Value, x: Value, point: float) -> Value:
    if value is x or value.producer is None:
        return g.constant(point) if value is x else value
    return g.repeat(value.producer, *(_at(g, operand, x, point) for operand in value.producer.operands))[0]


@fuses(op.PRelu(x, Scalar("alpha")))
def one_slope(g: Builder, x: Value, alpha: float) -> Value:
    return g.LeakyRelu(x, alpha=alpha) if alpha else g.Relu(x)


@fuses(op.Mul(x, op.Sigmoid(x)))
def swish(g: Builder, x: Value) -> Value:
    """Fuses x * sigmoid(x), which is one activation on targets that have it."""
    return g.Swish(x)


_ramp = op.Clip(op.Add(x, 3), low=0.0, high=6.0)


@fuses(product(x, _ramp, 1 / 6), op.Mul(x, op.HardSigmoid(x, alpha=1 / 6, beta=0.5)))
def hard_swish(g: Builder, x: Value) -> Value:
    """Fuses x * relu6(x + 3) / 6."""
    return g.HardSwish(x)


@fuses(times(_ramp, 1 / 6), op.Clip(op.Add(op.Mul(x, Scalar("alpha")), Scalar("beta")), low=0.0, high=1.0))
def hard_sigmoid(g: Builder, x: Value, alpha: float = 1 / 6, beta: float = 0.5) -> Value:
    """Fuses relu6(x + 3) / 6, or any line clipped to [0, 1]."""
    return g.HardSigmoid(x, alpha=alpha, beta=beta)


@fuses(product(x, op.Add(op.Erf(times(x, math.sqrt(0.5))), 1), 0.5))
def gelu(g: Builder, x: Value) -> Value:
    """Fuses x * (1 + erf(x / sqrt(2))) / 2."""
    return g.Gelu(x)


_CUBIC, _GAIN = 0.044715, math.sqrt(2 / math.pi)
_cubic_term = times(op.Pow(x, 3), _CUBIC) | product(op.Mul(x, x), x, _CUBIC) | op.Mul(product(x, x, _CUBIC), x)
_cubic = times(op.Add(x, _cubic_term), _GAIN) | product(x, op.Add(product(x, x, _CUBIC), 1), _GAIN)


@fuses(product(x, op.Add(op.Tanh(_cubic), 1), 0.5))
def gelu_by_tanh(g: Builder, x: Value) -> Value:
    """Fuses x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3))) / 2."""
    return g.Gelu(x, approximate="tanh")


RULES = (bound, clip, leaky, one_slope, swish, hard_swish, hard_sigmoid, gelu, gelu_by_tanh)
