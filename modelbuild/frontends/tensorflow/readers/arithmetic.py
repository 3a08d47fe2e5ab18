"""Elementwise operators."""

import math
from functools import reduce

import numpy as np

from modelbuild.base.errors import require
from modelbuild.frontends.tensorflow.readers.table import Complex, along_channels, filled_like, filler, reads
from modelbuild.graph import Builder, Value, check_folded_size, core_type, decompositions, near_zero
from modelbuild.graph.operators.elementwise import TRIGONOMETRIC
from modelbuild.graph.shapes import broadcast

_UNARY = (
    *("Abs", "Ceil", "Erf", "Exp", "Log", "Neg", "Reciprocal", "Round", "Sign", "Sqrt"),
    *("Relu", "Selu", "Sigmoid", "Softplus", "Softsign", "Tanh"),
    *TRIGONOMETRIC,
)
_CORE_NAMES = {
    **{name: name for name in (*_UNARY, "Add", "Div", "Greater", "Less", "Mul", "Pow", "Sub")},
    "AddV2": "Add",
    "Inv": "Reciprocal",
    "LessEqual": "LessOrEqual",
    "LogicalAnd": "And",
    "LogicalNot": "Not",
    "LogicalOr": "Or",
    "Maximum": "Max",
    "Minimum": "Min",
    "RealDiv": "Div",
    "Rint": "Round",
}
_BITWISE: dict[str, np.ufunc] = {
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "LeftShift": np.left_shift,
    "RightShift": np.right_shift,
}


@reads(*_CORE_NAMES)
def as_in_core(g: Builder, *operands: Value, op: str) -> Value:
    return g.apply(_CORE_NAMES[op], *operands)[0]


@reads(*_BITWISE)
def bitwise(g: Builder, a: Value, b: Value, *, op: str) -> Value:
    """Folds constants, with which Keras unpacks int4 weights. No target has these operators."""
    require(a.is_constant and b.is_constant, "only constant operands are supported")
    check_folded_size(broadcast(a.dims, b.dims), a.element)
    is_shift = op.endswith("Shift")  # TensorFlow clamps the count to the type's width
    return g.constant(_BITWISE[op](a.array, b.array.clip(0, 8 * a.element.itemsize - 1) if is_shift else b.array))


@reads("AddN")
def add_n(g: Builder, *terms: Value) -> Value:
    return reduce(g.Add, terms)


@reads("BiasAdd", "BiasAddV1")
def bias_add(g: Builder, x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    return g.Add(x, along_channels(g, bias, x.rank, data_format))


@reads("Square")
def square(g: Builder, x: Value) -> Value:
    return g.Mul(x, x)


@reads("SquaredDifference")
def squared_difference(g: Builder, a: Value, b: Value) -> Value:
    return square(g, g.Sub(a, b))


@reads("Rsqrt")
def reciprocal_root(g: Builder, x: Value) -> Value:
    return g.Reciprocal(g.Sqrt(x))


@reads("Erfc")
def erfc(g: Builder, x: Value) -> Value:
    return g.Sub(1.0, g.Erf(x))


reads("Log1p")(near_zero.log1p)
reads("Expm1")(near_zero.expm1)


@reads("DivNoNan")
def divide_or_zero(g: Builder, a: Value, b: Value) -> Value:
    is_zero = g.Equal(b, 0.0)
    return g.Where(is_zero, g.constant(0.0), g.Div(a, g.Add(b, g.Cast(is_zero, to=b.element))))


@reads("MulNoNan")
def multiply_or_zero(g: Builder, a: Value, b: Value) -> Value:
    return g.Where(g.Equal(b, 0.0), g.constant(0.0), g.Mul(a, b))


@reads("Xdivy", "Xlogy", "Xlog1py")
def unless_zero(g: Builder, x: Value, y: Value, *, op: str) -> Value:
    """Gives 0 where `x` is 0, whatever `y` is there."""
    y = g.Where(g.Equal(x, 0.0), g.constant(1.0), y)
    return g.Div(x, y) if op == "Xdivy" else g.Mul(x, g.Log(y) if op == "Xlogy" else near_zero.log1p(g, y))


@reads("Atan2")
def angle(g: Builder, y: Value, x: Value) -> Value:
    """Computes the angle of the point (x, y). As in C, the sign of a zero picks the side of the axis."""

    def is_negative(z: Value) -> Value:
        return g.Less(g.Add(z, g.Reciprocal(z)), 0.0)

    rise, run = g.Abs(y), g.Abs(x)
    acute = g.Atan(divide_or_zero(g, g.Min(rise, run), g.Max(rise, run)))  # of a slope of at most 1
    acute = g.Where(g.Greater(rise, run), g.Sub(math.pi / 2, acute), acute)
    upper = g.Where(is_negative(x), g.Sub(math.pi, acute), acute)
    return g.Where(is_negative(y), g.Neg(upper), upper)


@reads("TruncateDiv")
def truncate_divide(g: Builder, a: Value, b: Value) -> Value:
    quotient = g.Div(a, b)
    return g.Mul(g.Sign(quotient), g.Floor(g.Abs(quotient))) if a.is_float else quotient


@reads("Mod", "TruncateMod")
def truncate_modulo(g: Builder, a: Value, b: Value) -> Value:
    return g.Sub(a, g.Mul(truncate_divide(g, a, b), b))


@reads("FloorDiv")
def floor_divide(g: Builder, a: Value, b: Value) -> Value:
    quotient = g.Div(a, b)
    if a.is_float:
        return g.Floor(quotient)
    remainder = g.Sub(a, g.Mul(quotient, b))
    was_rounded_up = g.Less(g.Mul(g.Sign(remainder), g.Sign(b)), 0)
    return g.Sub(quotient, g.Cast(was_rounded_up, to=a.element))


@reads("FloorMod")
def floor_modulo(g: Builder, a: Value, b: Value) -> Value:
    return g.Sub(a, g.Mul(floor_divide(g, a, b), b))


@reads("Equal", "NotEqual")
def equal(g: Builder, a: Value, b: Value, *, op: str, incompatible_shape_error: bool = True) -> Value:
    """Compares two tensors. Shapes that do not broadcast are refused either way."""
    return g.Equal(a, b) if op == "Equal" else g.Not(g.Equal(a, b))


@reads("IsNan")
def is_nan(g: Builder, x: Value) -> Value:
    return g.Not(g.Equal(x, x))


@reads("ApproximateEqual")
def approximately_equal(g: Builder, a: Value, b: Value, *, tolerance: float = 1e-5) -> Value:
    return g.Less(g.Abs(g.Sub(a, b)), tolerance)


@reads("IsInf")
def is_infinite(g: Builder, x: Value) -> Value:
    return g.Equal(g.Abs(x), math.inf)


@reads("IsFinite")
def is_finite(g: Builder, x: Value) -> Value:
    return g.Less(g.Abs(x), math.inf)


@reads("SelectV2")
def select(g: Builder, condition: Value, a: Value, b: Value) -> Value:
    if (always := filler(condition)) is not None:
        return decompositions.broadcast_to(g, a if always else b, broadcast(condition.dims, a.dims, b.dims))
    return g.Where(condition, a, b)


@reads("Select")
def select_rows(g: Builder, condition: Value, a: Value, b: Value) -> Value:
    """Selects in the older form, where a vector of conditions runs along the first axis."""
    return select(g, g.Reshape(condition, shape=condition.dims + (1,) * (a.rank - condition.rank)), a, b)


@reads("Cast")
def cast(g: Builder, x: Value, *, DstT: str, Truncate: bool = False) -> Value | Complex:
    if DstT.startswith("complex"):
        real = g.Cast(x, to="float32")
        return Complex(real, filled_like(g, 0, real))
    require(DstT, "casts to float8, int4 and other newer types are not supported")
    require(not Truncate, "Truncate=True is not supported")
    if DstT == "float16" and x.is_constant:
        with np.errstate(over="ignore"):
            return g.constant(x.array.astype(np.float16))
    if not x.is_constant and (number := filler(x)) is not None:
        return decompositions.broadcast_to(g, g.Cast(g.constant(number, x.element), to=core_type(DstT)), x.dims)
    return g.Cast(x, to=core_type(DstT))


@reads("ClipByValue")
def clip(g: Builder, x: Value, low: Value, high: Value) -> Value:
    return g.Max(g.Min(x, high), low)


@reads("Relu6")
def relu6(g: Builder, x: Value) -> Value:
    return g.Clip(x, low=0.0, high=6.0)


@reads("LeakyRelu")
def leaky_relu(g: Builder, x: Value, *, alpha: float = 0.2) -> Value:
    return g.LeakyRelu(x, alpha=alpha)


@reads("Elu")
def elu(g: Builder, x: Value) -> Value:
    return g.Elu(x, alpha=1.0)
