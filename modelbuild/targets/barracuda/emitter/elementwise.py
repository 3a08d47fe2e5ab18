"""Operators that treat each element alone. Integers and booleans are floats in Barracuda."""

import math
from functools import partial

from modelbuild.graph import Value
from modelbuild.graph.operators.elementwise import FLOAT_FUNCTIONS
from modelbuild.targets.barracuda.costs import ARITHMETIC
from modelbuild.targets.barracuda.emitter.broadcasts import arithmetic
from modelbuild.targets.barracuda.emitter.network import Network, combine, emits, expand
from modelbuild.targets.barracuda.emitter.tensor import LayerOutput, folded
from modelbuild.targets.barracuda.model import Activation, Release, Type

FUNCTIONS = {op: Activation[op] for op in (*FLOAT_FUNCTIONS, "Abs", "Neg", "Relu", "Sigmoid", "Tanh", "Swish")}
PARAMETRIC = {op: Activation[op] for op in ("Elu", "LeakyRelu", "HardSigmoid")}
LAYERS = {op: Type[op] for op in ("Add", "Sub", "Mul", "Min", "Max", "Equal", "Less", "Greater", "Sign")} | {
    "LessOrEqual": Type.LessEqual,
    "GreaterOrEqual": Type.GreaterEqual,
    "And": Type.LogicalAnd,
    "Or": Type.LogicalOr,
    "Xor": Type.LogicalXor,
    "Not": Type.LogicalNot,
}
_SOFTPLUS_IS_LINEAR = 20.0  # from here on, to float32's precision
_LARGEST_RELU6 = 2.0**20  # the fast back ends subtract |x - 6| from |x|, which loses the 6 from 2^25 on


def _function(function: Activation, net: Network, result: Value, x: LayerOutput, **parameters: float) -> LayerOutput:
    return net.activate(function, x, **parameters)


def _layer(kind: Type, net: Network, result: Value, *operands: LayerOutput) -> LayerOutput:
    return arithmetic(net, kind, *operands) if kind in ARITHMETIC else combine(net, kind, *operands)


for _op, _activation in (FUNCTIONS | PARAMETRIC).items():
    emits(_op)(partial(_function, _activation))
for _op, _type in LAYERS.items():
    emits(_op)(partial(_layer, _type))


@emits("Selu")
def selu(net: Network, result: Value, x: LayerOutput, *, alpha: float, gamma: float) -> LayerOutput:
    return net.activate(Activation.Selu, x, alpha=alpha, beta=gamma)


@emits("Clip")
def clip(net: Network, result: Value, x: LayerOutput, *, low: float, high: float) -> LayerOutput:
    assert result.producer is not None
    if (low, high) == (0, 6) and net.intervals[result.producer.operands[0]].magnitude <= _LARGEST_RELU6:
        return net.activate(Activation.Relu6, x)
    return net.activate(Activation.Clip, x, alpha=low, beta=high)


@emits("Softplus")
def softplus(net: Network, result: Value, x: LayerOutput) -> LayerOutput:
    # Barracuda's own is `log(exp(x) + 1)`, which overflows.
    capped = net.activate(Activation.Clip, x, alpha=-math.inf, beta=_SOFTPLUS_IS_LINEAR)
    return combine(net, Type.Max, x, net.activate(Activation.Softplus, capped))


@emits("Div")
def divide(net: Network, result: Value, a: LayerOutput, b: LayerOutput) -> LayerOutput:
    quotient = arithmetic(net, Type.Div, a, b)
    return quotient if result.is_float else truncate(net, quotient)


@emits("Pow")
def power(net: Network, result: Value, base: LayerOutput, exponent: LayerOutput) -> LayerOutput:
    if exponent.content is not None and exponent.content.size == 1:
        raised = net.activate(Activation.Pow, base, alpha=float(exponent.content.item()))
    else:
        raised = arithmetic(net, Type.Pow, base, exponent)
    return raised if result.is_float else truncate(net, raised)


@emits("Cast")
def cast(net: Network, result: Value, x: LayerOutput, *, to: str) -> LayerOutput:
    assert result.producer is not None
    source = result.producer.operands[0]
    if result.element.kind == "b":
        return combine(net, Type.LogicalOr, x, x)
    return truncate(net, x) if source.is_float and not result.is_float else x  # `exact_integers` has seen to overflow


def truncate(net: Network, x: LayerOutput) -> LayerOutput:
    """Rounds towards zero, by taking the middle one of 0, the floor and the ceiling."""
    below, above = (net.activate(function, x) for function in (Activation.Floor, Activation.Ceil))
    return combine(net, Type.Max, below, net.activate(Activation.Clip, above, alpha=-math.inf, beta=0.0))


@emits("Where")
def where(net: Network, result: Value, condition: LayerOutput, a: LayerOutput, b: LayerOutput) -> LayerOutput:
    if net.release > Release.V1:
        # The unsafe back end does not broadcast the condition unless it broadcasts a branch too.
        return combine(net, Type.Where, expand(net, condition, result.dims), a, b)
    # Min hides the branch that is not taken even if it is infinite or NaN, which a product with 0 would not.
    gate = combine(net, Type.Mul, combine(net, Type.Sub, condition, 0.5), math.inf)
    shut = net.activate(Activation.Neg, gate)
    return combine(net, Type.Max, combine(net, Type.Min, a, gate), combine(net, Type.Min, b, shut))


@emits("RandomNormalLike")
def random_normal(
    net: Network, result: Value, like: LayerOutput, *, mean: float, scale: float, seed: int
) -> LayerOutput:
    return _noise(net, Type.RandomNormal, like, alpha=scale, beta=mean, seed=seed)


@emits("RandomUniformLike")
def random_uniform(
    net: Network, result: Value, like: LayerOutput, *, low: float, high: float, seed: int
) -> LayerOutput:
    return _noise(net, Type.RandomUniform, like, alpha=high - low, beta=low, seed=seed)


def _noise(net: Network, kind: Type, like: LayerOutput, *, alpha: float, beta: float, seed: int) -> LayerOutput:
    if like.content is not None:
        return net.add(kind, folded(like.dims), pool=folded(like.dims), alpha=alpha, beta=beta, pad=_seeds(seed))
    return net.add(kind, like.held, like, alpha=alpha, beta=beta, pad=_seeds(seed))


@emits("Multinomial")
def multinomial(net: Network, result: Value, logits: LayerOutput, *, sample_size: int, seed: int) -> LayerOutput:
    return net.add(Type.Multinomial, folded(result.dims), net.view(logits), pool=[sample_size], pad=_seeds(seed))


def _seeds(seed: int) -> list[int]:
    return [seed % 2**31] if seed else []
