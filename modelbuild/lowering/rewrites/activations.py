"""Elementwise functions from simpler ones."""

import math

from modelbuild.graph import Builder, Value
from modelbuild.graph.operators.elementwise import STEPS
from modelbuild.lowering.rewrites.standard import standard


@standard("Neg")
def neg_by_mul(g: Builder, x: Value) -> Value:
    return g.Mul(x, -1)


@standard("Abs")
def abs_by_max(g: Builder, x: Value) -> Value:
    return g.Max(x, g.Neg(x))


@standard("Reciprocal")
def reciprocal_by_div(g: Builder, x: Value) -> Value:
    return g.Div(1.0, x)


@standard("Sqrt")
def sqrt_by_pow(g: Builder, x: Value) -> Value:
    return g.Pow(x, 0.5)


@standard("Exp")
def exp_by_pow(g: Builder, x: Value) -> Value:
    return g.Pow(math.e, x)


@standard("Ceil")
def ceil_by_floor(g: Builder, x: Value) -> Value:
    return g.Neg(g.Floor(g.Neg(x)))


@standard("Round")
def round_by_floor(g: Builder, x: Value) -> Value:
    """Rounds half to even: the nearest even number, moved by 1 where x is more than a half away from it."""
    even = g.Mul(g.Floor(g.Add(g.Mul(x, 0.5), 0.5)), 2.0)
    away = g.Sub(x, even)
    rounded = g.Add(even, g.Mul(g.Sign(away), g.Ceil(g.Sub(g.Abs(away), 0.5))))
    return g.Where(g.Less(g.Abs(x), 2.0**23), rounded, x)  # larger floats are whole, and an infinity would give NaN


@standard("Sign")
def sign_by_comparing(g: Builder, x: Value) -> Value:
    return g.Sub(g.Cast(g.Greater(x, 0), to=x.element), g.Cast(g.Less(x, 0), to=x.element))


@standard("Relu")
def relu_by_max(g: Builder, x: Value) -> Value:
    return g.Max(x, 0.0)


@standard("Clip")
def clip_by_min_max(g: Builder, x: Value, *, low: float, high: float) -> Value:
    raised = g.Max(x, low) if low > -math.inf else x
    return g.Min(raised, high) if high < math.inf else raised


@standard("LeakyRelu")
def leaky_relu_by_max(g: Builder, x: Value, *, alpha: float) -> Value:
    return (g.Max if alpha <= 1 else g.Min)(x, g.Mul(x, alpha))


@standard("PRelu")
def prelu_by_min(g: Builder, x: Value, slope: Value) -> Value:
    return g.Add(g.Relu(x), g.Mul(g.Min(x, 0.0), slope))


@standard("HardSigmoid")
def hard_sigmoid_by_clip(g: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    return g.Clip(g.Add(g.Mul(x, alpha), beta), low=0, high=1)


@standard("HardSwish")
def hard_swish_by_hard_sigmoid(g: Builder, x: Value) -> Value:
    return g.Mul(x, g.HardSigmoid(x, alpha=1 / 6, beta=0.5))


@standard("Elu")
def elu_by_exp(g: Builder, x: Value, *, alpha: float) -> Value:
    return g.Add(g.Relu(x), g.Mul(g.Sub(g.Exp(g.Min(x, 0.0)), 1.0), alpha))


@standard("Selu")
def selu_by_elu(g: Builder, x: Value, *, alpha: float, gamma: float) -> Value:
    return g.Mul(g.Elu(x, alpha=alpha), gamma)


@standard("Softplus")
def softplus_by_log(g: Builder, x: Value) -> Value:
    """Uses the form that cannot overflow."""
    return g.Add(g.Relu(x), g.Log(g.Add(g.Exp(g.Neg(g.Abs(x))), 1.0)))


@standard("Softsign")
def softsign_by_div(g: Builder, x: Value) -> Value:
    return g.Div(x, g.Add(g.Abs(x), 1.0))


@standard("Gelu")
def gelu_by_definition(g: Builder, x: Value, *, approximate: str) -> Value:
    if approximate == "tanh":
        gain = 2 * math.sqrt(2 / math.pi)  # (1 + tanh(u)) / 2 is sigmoid(2u)
        return g.Mul(x, g.Sigmoid(g.Mul(x, g.Add(g.Mul(g.Mul(x, x), 0.044715 * gain), gain))))
    return g.Mul(g.Mul(x, 0.5), g.Add(g.Erf(g.Mul(x, math.sqrt(0.5))), 1.0))


@standard("Sinh")
def sinh_by_tanh(g: Builder, x: Value) -> Value:
    """Avoids a difference of exponentials, which would lose the digits of a small result."""
    return g.Mul(g.Tanh(x), g.Cosh(x))


@standard("Cosh")
def cosh_by_exp(g: Builder, x: Value) -> Value:
    return g.Mul(g.Add(g.Exp(x), g.Exp(g.Neg(x))), 0.5)


@standard("FakeQuantize")
def fake_quantize_by_round(g: Builder, x: Value, *, scale: float, zero_point: int, element: str = "uint8") -> Value:
    return g.Mul(g.Clip(g.Round(g.Div(x, scale)), low=-zero_point, high=STEPS[element] - zero_point), scale)
