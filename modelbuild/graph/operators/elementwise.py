"""Operators that treat each element alone."""

import math

import numpy as np
from numpy.typing import DTypeLike

from modelbuild.base.errors import require, require_choice
from modelbuild.graph.shapes import broadcast, shown
from modelbuild.graph.structure import Value
from modelbuild.graph.table import BOOL, FLOAT, OperatorKind, Signature, defines, gives

TRIGONOMETRIC = ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh")
FLOAT_FUNCTIONS = ("Sqrt", "Reciprocal", "Exp", "Log", "Erf", "Floor", "Ceil", "Round", *TRIGONOMETRIC)
PLAIN_ACTIVATIONS = ("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish")
COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
STEPS = {"uint8": 255, "uint16": 65535}  # from the lowest to the highest value of each type of FakeQuantize


def _on_floats(x: Value, /, **attrs: object) -> Signature:
    require(x.is_float, lambda: f"the input has type {x.element}, expected float32")
    return gives(x.dims, x.element, **attrs)


def _same_element(a: Value, b: Value) -> None:
    require(a.element == b.element, lambda: f"the operands' types differ: {a.element} and {b.element}")


@defines("Identity", "Abs", "Neg", "Sign", "Not", kind=OperatorKind.ELEMENTWISE)
def unary(x: Value) -> Signature:
    return gives(x.dims, x.element)


@defines(*FLOAT_FUNCTIONS, *PLAIN_ACTIVATIONS, kind=OperatorKind.ELEMENTWISE)
def function(x: Value) -> Signature:
    return _on_floats(x)


@defines("LeakyRelu", "Elu", kind=OperatorKind.ELEMENTWISE)
def sloped(x: Value, *, alpha: float) -> Signature:
    return _on_floats(x, alpha=float(alpha))


@defines("Selu", kind=OperatorKind.ELEMENTWISE)
def selu(x: Value, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Signature:
    return _on_floats(x, alpha=float(alpha), gamma=float(gamma))


@defines("HardSigmoid", kind=OperatorKind.ELEMENTWISE)
def hard_sigmoid(x: Value, *, alpha: float, beta: float) -> Signature:
    return _on_floats(x, alpha=float(alpha), beta=float(beta))


@defines("Gelu", kind=OperatorKind.ELEMENTWISE)
def gelu(x: Value, *, approximate: str = "none") -> Signature:
    require_choice("approximate", approximate, ("none", "tanh"))
    return _on_floats(x, approximate=approximate)


@defines("Clip", kind=OperatorKind.ELEMENTWISE)
def clip(x: Value, *, low: float = -math.inf, high: float = math.inf) -> Signature:
    """Takes only floats, and constant bounds. An open side is infinite."""
    largest = float(np.finfo(np.float32).max)
    low, high = float(low) if low > -largest else -math.inf, float(high) if high < largest else math.inf
    return _on_floats(x, low=min(low, high), high=high)


@defines("FakeQuantize", kind=OperatorKind.ELEMENTWISE)
def fake_quantize(x: Value, *, scale: float, zero_point: int, element: str = "uint8") -> Signature:
    """Stands for QuantizeLinear to uint8 or uint16, then DequantizeLinear."""
    require_choice("element", element, tuple(STEPS))
    is_valid = 0 < scale < math.inf and 0 <= zero_point <= STEPS[element]
    require(is_valid, lambda: f"{scale=} and {zero_point=} do not quantize to {element}")
    typed = {} if element == "uint8" else {"element": element}  # locks hold digests of uint8 nodes without it
    return _on_floats(x, scale=float(np.float32(scale)), zero_point=int(zero_point), **typed)


@defines("Cast", kind=OperatorKind.ELEMENTWISE)
def cast(x: Value, *, to: DTypeLike) -> Signature:
    element = np.dtype(to)
    require(element == FLOAT or element.kind in "iub", lambda: f"the core graph has no {element} tensors")
    return gives(x.dims, element, to=element.name)


@defines("Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "And", "Or", "Xor", kind=OperatorKind.ELEMENTWISE)
def binary(a: Value, b: Value) -> Signature:
    """Takes two operands of one type. Integer division truncates."""
    _same_element(a, b)
    return gives(broadcast(a.dims, b.dims), a.element)


@defines(*COMPARISONS, kind=OperatorKind.ELEMENTWISE)
def comparison(a: Value, b: Value) -> Signature:
    _same_element(a, b)
    return gives(broadcast(a.dims, b.dims), BOOL)


@defines("PRelu", kind=OperatorKind.ELEMENTWISE)
def prelu(x: Value, slope: Value) -> Signature:
    require(broadcast(x.dims, slope.dims) == x.dims, f"a slope of {shown(slope.dims)} does not fit {shown(x.dims)}")
    return _on_floats(x)


@defines("Where", kind=OperatorKind.ELEMENTWISE)
def where(condition: Value, a: Value, b: Value) -> Signature:
    require(condition.element == BOOL, lambda: f"the condition has type {condition.element}, expected bool")
    _same_element(a, b)
    return gives(broadcast(condition.dims, a.dims, b.dims), a.element)


@defines("RandomNormalLike")
def random_normal(like: Value, *, mean: float = 0.0, scale: float = 1.0, seed: int = 0) -> Signature:
    """Draws from a normal distribution. A seed of 0 means no seed."""
    return gives(like.dims, FLOAT, mean=float(mean), scale=float(scale), seed=int(seed))


@defines("RandomUniformLike")
def random_uniform(like: Value, *, low: float = 0.0, high: float = 1.0, seed: int = 0) -> Signature:
    return gives(like.dims, FLOAT, low=float(low), high=float(high), seed=int(seed))
