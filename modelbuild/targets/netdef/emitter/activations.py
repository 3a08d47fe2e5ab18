"""Activations, and joining each to the operator before it."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from modelbuild.formats.mace.format import DataType, Eltwise
from modelbuild.lowering.per_tensor import PerTensorParams
from modelbuild.targets.netdef.emitter import arithmetic
from modelbuild.targets.netdef.emitter.net import EMITTERS, KernelLayout, NetBuilder, emits
from modelbuild.targets.netdef.emitter.tensors import Buffer, BufferView, OperatorDef

_ACTIVATING = frozenset(
    {"Conv2D", "DepthwiseConv2d", "Deconv2D", "DepthwiseDeconv2d", "FullyConnected", "BatchNorm", "InstanceNorm"}
)


def _activation(
    net: NetBuilder, x: BufferView, name: str, params: PerTensorParams | None = None, **arguments: Any
) -> BufferView:
    held = x.as_held
    return net.add("Activation", [held], held.dims, KernelLayout.EITHER, params=params, activation=name, **arguments)


def _sloped(name: str, net: NetBuilder, x: BufferView, *, alpha: float) -> BufferView:
    return _activation(net, x, name, activation_coefficient=alpha)


EMITTERS.update(Sigmoid=partial(_activation, name="SIGMOID"), Tanh=partial(_activation, name="TANH"))
EMITTERS.update(LeakyRelu=partial(_sloped, "LEAKYRELU"), Elu=partial(_sloped, "ELU"))


@emits("HardSigmoid")
def hard_sigmoid(net: NetBuilder, x: BufferView, *, alpha: float, beta: float) -> BufferView:
    return _activation(net, x, "HARDSIGMOID", hardsigmoid_alpha=alpha, hardsigmoid_beta=beta)


@emits("Relu", "Clip")
def clip(net: NetBuilder, x: BufferView, *, low: float = 0.0, high: float = math.inf) -> BufferView:
    params = x.buffer.params
    if (
        params
        and low <= (0.5 - params.zero_point) * params.scale
        and high >= (254.5 - params.zero_point) * params.scale
    ):
        return x  # the ends of the range have done it
    if high == math.inf:
        return arithmetic.maximum(net, x, low) if low else _activation(net, x, "RELU", params)
    if low == 0:
        return _activation(net, x, "RELUX", params, max_limit=high)
    if low == -math.inf:
        return arithmetic.minimum(net, x, high)
    if low == high:
        return arithmetic.minimum(net, arithmetic.maximum(net, x, low), high)
    return arithmetic.unary(Eltwise.CLIP, net, x, coeff=(low, high))


@emits("PRelu")
def prelu(net: NetBuilder, x: BufferView, slope: BufferView) -> BufferView:
    if slope.is_constant and (slope.array == slope.array.flat[0]).all():
        return _sloped("LEAKYRELU", net, x, alpha=float(slope.array.flat[0]))
    held = x.as_held
    if slope.is_constant and held.rank == 4 and slope.array.size == slope.dims[-1] == held.dims[3]:
        return net.add(
            "Activation",
            [held, slope.reshaped(held.dims[3])],
            held.dims,
            KernelLayout.IMAGE,
            activation="PRELU",
            has_data_format=1,
        )
    negative = arithmetic.multiply(net, arithmetic.minimum(net, x, 0), slope)
    return arithmetic.add(net, arithmetic.maximum(net, x, 0), negative)


def joined(operators: Sequence[OperatorDef], outputs: Collection[Buffer]) -> list[OperatorDef]:
    """Drops each activation that the operator before it can apply, and changes that operator to do so."""
    consumers = Counter([*outputs, *(buffer for operator in operators for buffer in operator.inputs)])
    kept = []
    for operator in operators:
        before = operator.inputs[0].producer
        if (
            operator.type == "Activation"
            and len(operator.inputs) == consumers[operator.inputs[0]] == 1
            and before is not None
            and before.type in _ACTIVATING
            and before.kind == DataType.FLOAT
            and "activation" not in before.arguments
        ):
            before.arguments |= {name: value for name, value in operator.arguments.items() if "format" not in name}
            before.outputs = operator.outputs
        else:
            kept.append(operator)
    return kept
