"""The error function and the inverse hyperbolic ones from Exp and Log, and trigonometry from Sin, Cos and Atan."""

from modelbuild.graph import Builder, Value
from modelbuild.graph.near_zero import with_series
from modelbuild.lowering.rewrites.standard import standard

# Abramowitz and Stegun's formula 7.1.26: for x >= 0, `1 - t * P(t) * exp(-x * x)`, where t is `1 / (1 + scale * x)`.
_ERF_SCALE = 0.3275911
_ERF_POLYNOMIAL = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)  # highest power first


def erf_by_formula(g: Builder, x: Value) -> Value:
    """Approximates Erf within 1.5e-7, which is float32's rounding near 1."""
    t = g.Reciprocal(g.Add(g.Mul(g.Abs(x), _ERF_SCALE), 1.0))
    tail = g.Mul(t, _ERF_POLYNOMIAL[0])
    for coefficient in _ERF_POLYNOMIAL[1:]:
        tail = g.Mul(g.Add(tail, coefficient), t)
    return g.Mul(g.Sign(x), g.Sub(1.0, g.Mul(tail, g.Exp(g.Neg(g.Mul(x, x))))))


def asinh_by_log(g: Builder, x: Value) -> Value:
    """Works on the magnitude, since the plain formula loses every digit for a large negative x."""

    def formula(t: Value) -> Value:
        return g.Mul(g.Sign(t), g.Log(g.Add(g.Abs(t), g.Sqrt(g.Add(g.Mul(t, t), 1.0)))))

    return with_series(g, x, formula, [1, 0, -1 / 6])


def acosh_by_log(g: Builder, x: Value) -> Value:
    return g.Log(g.Add(x, g.Sqrt(g.Sub(g.Mul(x, x), 1.0))))


def atanh_by_log(g: Builder, x: Value) -> Value:
    return with_series(g, x, lambda t: g.Mul(g.Log(g.Div(g.Add(t, 1.0), g.Sub(1.0, t))), 0.5), [1, 0, 1 / 3])


@standard("Tan")
def tan_by_sin(g: Builder, x: Value) -> Value:
    return g.Div(g.Sin(x), g.Cos(x))


@standard("Asin")
def asin_by_atan(g: Builder, x: Value) -> Value:
    return g.Atan(g.Div(x, g.Sqrt(g.Mul(g.Sub(1.0, x), g.Add(x, 1.0)))))


@standard("Acos")
def acos_by_atan(g: Builder, x: Value) -> Value:
    """Uses half the angle, which keeps the digits of a small result."""
    return g.Mul(g.Atan(g.Div(g.Sqrt(g.Sub(1.0, x)), g.Sqrt(g.Add(x, 1.0)))), 2.0)
