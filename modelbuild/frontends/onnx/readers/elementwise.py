"""Arithmetic, comparisons and casts."""

import math
from functools import reduce

import numpy as np

from modelbuild.base.errors import require
from modelbuild.formats.onnx.elements import numpy_type
from modelbuild.formats.onnx.messages import TensorProto
from modelbuild.frontends.onnx.readers.table import element_for, number, reads
from modelbuild.frontends.onnx.tensors import NARROW
from modelbuild.graph import Builder, Value, near_zero
from modelbuild.graph.operators.elementwise import COMPARISONS, FLOAT_FUNCTIONS, PLAIN_ACTIVATIONS


@reads("Abs", "Neg", "Sign", "Not", *FLOAT_FUNCTIONS, *PLAIN_ACTIVATIONS)
def unary(g: Builder, x: Value, *, op: str) -> Value:
    return g.apply(op, x)[0]


@reads("Add", "Sub", "Mul", "Div", "And", "Or", "Xor", "PRelu", *COMPARISONS)
def binary(g: Builder, a: Value, b: Value, *, op: str) -> Value:
    return g.apply(op, a, b)[0]


reads("Log1p")(near_zero.log1p)
reads("Expm1")(near_zero.expm1)


@reads("Identity")
def identity(g: Builder, x: Value) -> Value:
    return x


@reads("Sum", "Min", "Max")
def variadic(g: Builder, first: Value, *others: Value, op: str) -> Value:
    return reduce(getattr(g, "Add" if op == "Sum" else op), others, first)


@reads("Mean")
def mean(g: Builder, first: Value, *others: Value) -> Value:
    return g.Div(reduce(g.Add, others, first), len(others) + 1)


@reads("Pow")
def power(g: Builder, base: Value, exponent: Value) -> Value:
    """Raises to a power, whose type may differ from the base's."""
    common = exponent.element if exponent.is_float else base.element
    return g.Cast(g.Pow(g.Cast(base, to=common), g.Cast(exponent, to=common)), to=base.element)


@reads("Mod")
def remainder(g: Builder, a: Value, b: Value, *, fmod: int = 0) -> Value:
    if a.is_constant and b.is_constant:
        with np.errstate(all="ignore"):
            return g.constant((np.fmod if fmod else np.mod)(a.array, b.array))
    quotient, factor = g.Div(a, b), b
    if a.is_float:
        is_finite = b.is_constant and np.isfinite(b.array).all()
        if is_finite and not fmod:
            return g.Sub(a, g.Mul(g.Floor(quotient), b))
        quotient = g.Mul(g.Sign(quotient), g.Floor(g.Abs(quotient)))
        factor = b if is_finite else g.Where(g.Equal(quotient, 0.0), 0.0, b)  # 0 times infinity would be NaN
    rest = g.Sub(a, g.Mul(quotient, factor))
    if fmod or a.element.kind == "u":
        return rest
    opposed = g.Less(g.Mul(g.Sign(rest), g.Sign(b)), 0)
    return g.Add(rest, g.Where(opposed, b, 0) if a.is_float else g.Mul(b, g.Cast(opposed, to=a.element)))


@reads("Where")
def where(g: Builder, condition: Value, a: Value, b: Value) -> Value:
    return g.Where(condition, a, b)


@reads("IsNaN")
def is_nan(g: Builder, x: Value) -> Value:
    return g.Not(g.Equal(x, x))


@reads("IsInf")
def is_infinite(g: Builder, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    if detect_negative and detect_positive:
        return g.Equal(g.Abs(x), math.inf)
    return g.Equal(x, math.inf if detect_positive else -math.inf if detect_negative else math.nan)


@reads("Clip")
def clip(
    g: Builder,
    x: Value,
    low: Value | None = None,
    high: Value | None = None,
    *,
    min: float = -math.inf,
    max: float = math.inf,
) -> Value:
    if x.is_float and all(bound is None or bound.is_constant for bound in (low, high)):
        return g.Clip(x, low=min if low is None else number(low), high=max if high is None else number(high))
    x = x if low is None else g.Max(x, low)
    return x if high is None else g.Min(x, high)


@reads("Cast")
def cast(g: Builder, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    """Casts a tensor. `saturate` and `round_mode` concern only 8-bit floats, which are refused."""
    if x.is_constant and to in (TensorProto.FLOAT16, TensorProto.BFLOAT16):
        with np.errstate(over="ignore"):
            return g.constant(x.array.astype(numpy_type(to)).astype(np.float32))
    return g.Cast(x, to=element_for(to))


@reads("CastLike")
def cast_like(g: Builder, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    require(like.notes.get(NARROW, "bfloat16") == "bfloat16", f"the type {like.notes.get(NARROW)} is not supported")
    return g.Cast(x, to=like.element)
