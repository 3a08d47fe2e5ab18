"""Emitters of the operators that treat each element alone."""

import math
from functools import partial

import numpy as np

from modelbuild.graph import Builder, Value
from modelbuild.targets.litert.emitter.subgraph import EMITTERS, SubgraphBuilder, TensorDef, emits

_NAMES = {
    **{op: op.upper() for op in ("Abs", "Sign", "Sqrt", "Exp", "Log", "Floor", "Ceil", "Round", "Sin", "Cos")},
    **{op: op.upper() for op in ("Tanh", "Add", "Sub", "Mul", "Pow", "Equal", "Less", "Greater")},
    **{op: f"LOGICAL_{op.upper()}" for op in ("Not", "And", "Or")},
    "Sigmoid": "LOGISTIC",
    "HardSwish": "HARD_SWISH",
    "Min": "MINIMUM",
    "Max": "MAXIMUM",
    "Xor": "NOT_EQUAL",
    "LessOrEqual": "LESS_EQUAL",
    "GreaterOrEqual": "GREATER_EQUAL",
    "Where": "SELECT_V2",
}
_CLAMPS: dict[tuple[float, float], str] = {(0, math.inf): "RELU", (0, 6): "RELU6", (-1, 1): "RELU_N1_TO_1"}
_FUSING = frozenset({"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD", "SUB", "MUL", "DIV"})
_ACTIVATION = "fused_activation_function"
_QUOTIENT_ROUNDS = 3  # each finds at least 22 more bits


def _plain(name: str, net: SubgraphBuilder, *operands: Value) -> TensorDef:
    return net.add(name, *operands)


for _op, _name in _NAMES.items():
    EMITTERS.add([_op], partial(_plain, _name))


@emits("Elu")
def elu(net: SubgraphBuilder, x: Value, *, alpha: float) -> TensorDef:
    return net.add("ELU", x)


@emits("PRelu")
def prelu(net: SubgraphBuilder, x: Value, slope: Value) -> TensorDef:
    # The GPU takes a slope only without the batch's axis.
    is_image = slope.is_constant and slope.rank == 4 and slope.dims[0] == 1
    return net.add("PRELU", x, Builder().Reshape(slope, shape=slope.dims[1:]) if is_image else slope)


@emits("LeakyRelu")
def leaky_relu(net: SubgraphBuilder, x: Value, *, alpha: float) -> TensorDef:
    return net.add("LEAKY_RELU", x, alpha=alpha)


@emits("Gelu")
def gelu(net: SubgraphBuilder, x: Value, *, approximate: str) -> TensorDef:
    return net.add("GELU", x, approximate=approximate == "tanh")


@emits("Relu", "Clip")
def clamp(net: SubgraphBuilder, x: Value, *, low: float = 0, high: float = math.inf) -> TensorDef:
    if net.params:  # the range that the tensor has does it
        return net.tensors[x]
    if (low, high) in _CLAMPS:
        return _activated(net, x, _CLAMPS[low, high])
    if low == -math.inf:
        return net.add("MINIMUM", x, net.constant(high, np.float32))
    if low == 0:
        raised = net.converted(_activated(net, x, "RELU"), None)
    else:
        raised = net.add("MAXIMUM", x, net.constant(low, np.float32))
    return net.add("MINIMUM", raised, net.constant(high, np.float32)) if high < math.inf else raised


def _activated(net: SubgraphBuilder, x: Value, activation: str) -> TensorDef:
    """Has the operator that computes `x`, before any Reshape, apply the activation if that is its only use."""
    reshape = x.made_by("Reshape")
    values = [x, *reshape.operands] if reshape else [x]
    if any(value.producer is None or value.sole_consumer is None for value in values):
        return net.add(activation, x)
    operator = net.tensors[values[-1]].producer
    if operator is None or operator.node is not values[-1].producer:
        return net.add(activation, x)
    if operator.name not in _FUSING or _ACTIVATION in operator.options:
        return net.add(activation, x)
    operator.options[_ACTIVATION] = activation
    for value in values:
        net.tensors[value].value = None
    return net.tensors[x]


@emits("Div")
def divide(net: SubgraphBuilder, a: Value, b: Value) -> TensorDef:
    return net.add("DIV", a, b) if a.element != np.int64 else _int64_quotient(net, a, b)


def _int64_quotient(net: SubgraphBuilder, a: Value, b: Value) -> TensorDef:
    """Divides exactly, though of the kernels that divide only FLOOR_MOD takes int64.

    Less its remainder the dividend is a multiple of the divisor, so estimates in float32 close in on the quotient.
    """
    zero = net.constant(0, np.int64)
    floored = net.add("FLOOR_MOD", a, b)
    signs = [net.add("LESS", value, zero, dims=value.dims, element=bool) for value in (a, b)]
    unlike, inexact = net.add("NOT_EQUAL", *signs, element=bool), net.add("NOT_EQUAL", floored, zero, element=bool)
    rounds_up = net.add("LOGICAL_AND", unlike, inexact, element=bool)
    rest = net.add("SUB", a, net.add("SELECT_V2", rounds_up, net.add("SUB", floored, b), floored))
    divisor, quotient = net.add("CAST", b, dims=b.dims, element=np.float32), zero
    for left in reversed(range(_QUOTIENT_ROUNDS)):
        estimate = net.add("DIV", net.add("CAST", rest, element=np.float32), divisor, element=np.float32)
        if left == _QUOTIENT_ROUNDS - 1:  # so that rounding cannot take it past the largest int64
            estimate = net.add("MUL", estimate, net.constant(1 - 2**-23, np.float32), element=np.float32)
        step = net.add("CAST", net.add("ROUND", estimate, element=np.float32))
        quotient = net.add("ADD", quotient, step)
        rest = net.add("SUB", rest, net.add("MUL", step, b))
    return quotient


@emits("Cast")
def cast(net: SubgraphBuilder, x: Value, *, to: str) -> TensorDef:
    return net.tensors[x] if net.held_type(x.element) == net.held_type(np.dtype(to)) else net.add("CAST", x)


@emits("Atan")
def arctangent(net: SubgraphBuilder, x: Value) -> TensorDef:
    one = net.constant(1, np.float32)
    # ATAN2 does not broadcast, and a clamp need not remove NaN, since that is the answer for it.
    return net.add("ATAN2", x, net.add("MINIMUM", net.add("MAXIMUM", x, one), one))


@emits("Asin", "Acos")
def inverse_sine(net: SubgraphBuilder, x: Value) -> TensorDef:
    one = net.constant(1, np.float32)
    other = net.add("SQRT", net.add("MUL", net.add("SUB", one, x), net.add("ADD", x, one)))
    return net.add("ATAN2", x, other) if net.node.op_type == "Asin" else net.add("ATAN2", other, x)


@emits("RandomNormalLike")
def random_normal(net: SubgraphBuilder, like: Value, *, mean: float, scale: float, seed: int) -> TensorDef:
    return _drawn(net, "RANDOM_STANDARD_NORMAL", like, seed, scale, mean)


@emits("RandomUniformLike")
def random_uniform(net: SubgraphBuilder, like: Value, *, low: float, high: float, seed: int) -> TensorDef:
    return _drawn(net, "RANDOM_UNIFORM", like, seed, high - low, low)


def _drawn(net: SubgraphBuilder, name: str, like: Value, seed: int, scale: float, shift: float) -> TensorDef:
    dims = like.dims or (1,)
    shape = net.add("SHAPE", like, dims=(len(dims),), element=np.int32, out_type="INT32") if like.size < 0 else dims
    scaled = net.add("MUL", net.add(name, shape, seed=seed), net.constant(scale, np.float32))
    return net.add("ADD", scaled, net.constant(shift, np.float32))
