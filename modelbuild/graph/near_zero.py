"""Functions that pass through zero, in forms that keep the digits of a small result.

A formula such as `log(1 + x)` rounds a small `x` away. So a Taylor series covers the way from 0 to the nearest point of
a small interval, and the formula only the rest, which is exactly zero inside the interval. This needs no Where, and
does not rely on how a runtime computes Log, Exp or Tanh near zero.
"""

from collections.abc import Callable, Sequence

from modelbuild.graph.builder import Builder
from modelbuild.graph.structure import Value

_RADIUS = 1 / 32  # four terms are within 2e-7 up to here, and the formulas within 4e-6 from here on


def log1p(g: Builder, x: Value) -> Value:
    return with_series(g, x, lambda t: g.Log(g.Add(t, 1.0)), [1, -1 / 2, 1 / 3, -1 / 4])


def expm1(g: Builder, x: Value) -> Value:
    return with_series(g, x, g.Exp, [1, 1 / 2, 1 / 6, 1 / 24])


def with_series(g: Builder, x: Value, formula: Callable[[Value], Value], coefficients: Sequence[float]) -> Value:
    """Computes `formula(x) - formula(0)`, whose series has these coefficients from the first power on."""
    near = g.Clip(x, low=-_RADIUS, high=_RADIUS)
    series = g.Mul(near, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        series = g.Mul(g.Add(series, coefficient) if coefficient else series, near)
    return g.Add(series, g.Sub(formula(x), formula(near)))
