"""Arithmetic, comparisons and logic, on MACE's Eltwise. Integers and booleans are computed as floats."""

import math
from functools import partial
from typing import Any

from modelbuild.base.arrays import Shape
from modelbuild.formats.mace.format import DataType, Eltwise
from modelbuild.graph.shapes import broadcast, with_rank
from modelbuild.targets.netdef.emitter.net import EMITTERS, KernelLayout, NetBuilder, emits
from modelbuild.targets.netdef.emitter.tensors import BufferView


def unary(type: Eltwise, net: NetBuilder, x: BufferView, *, on_cpu: bool = False, **arguments: Any) -> BufferView:
    """Adds an Eltwise with one input. The GPU kernel takes rank 4 only."""
    held = x.as_held
    compares = type == Eltwise.EQUAL
    gives = DataType.INT32 if compares else DataType.FLOAT
    on_cpu = on_cpu or compares or held.rank != 4
    layout = KernelLayout.PLAIN if compares else KernelLayout.EITHER
    result = net.add("Eltwise", [held], held.dims, layout, on_cpu=on_cpu, gives=gives, type=type, **arguments)
    return result.reshaped(*x.dims)


def binary(
    type: Eltwise, net: NetBuilder, a: BufferView | float, b: BufferView | float, *, on_cpu: bool = False
) -> BufferView:
    """Adds an Eltwise that broadcasts as NumPy does."""
    a, b = (x if isinstance(x, BufferView) else BufferView.constant([x]) for x in (a, b))
    dims = broadcast(a.dims, b.dims)
    for position, (number, other) in enumerate([(a, b), (b, a)]):
        if number.is_constant and number.array.size == 1:
            value = float(number.array.item())
            return unary(type, net, other, on_cpu=on_cpu, scalar_input=value, scalar_input_index=position).reshaped(
                *dims
            )
    a, b = _in_held_shape(*(x.reshaped(*with_rank(x.dims, len(dims))) for x in (a, b)))
    shape = broadcast(a.dims, b.dims)
    compares = type == Eltwise.EQUAL
    one_sided = shape in (a.dims, b.dims)
    result = net.add(
        "Eltwise",
        [a, _as_vector(b)] if a.dims == shape else [_as_vector(a), b] if one_sided else [a, b],
        shape,
        KernelLayout.EITHER if one_sided and not compares else KernelLayout.PLAIN,
        on_cpu=on_cpu or compares or not _gpu_broadcasts(a.dims, b.dims),
        gives=DataType.INT32 if compares else DataType.FLOAT,
        type=type,
    )
    return result.reshaped(*dims)


def _in_held_shape(a: BufferView, b: BufferView) -> tuple[BufferView, BufferView]:
    """Returns the operands in the shape that one is held in, where that changes nothing and so saves a Reshape."""
    if a.is_constant and not b.is_constant:
        b, a = _in_held_shape(b, a)
        return a, b
    held = a.buffer.dims
    if a.dims == b.dims and (b.is_constant or b.buffer.dims == held):
        return a.as_held, b.reshaped(*held)
    if b.is_constant and b.array.size == b.dims[-1] == a.dims[-1] == held[-1]:
        return a.as_held, b.reshaped(*with_rank(b.dims[-1:], len(held)))
    return a, b


def _as_vector(x: BufferView) -> BufferView:
    """Returns a constant with a number for each channel, as the `[C]` that the fast kernels take."""
    return x.reshaped(x.dims[-1]) if x.is_constant and x.array.size == x.dims[-1] else x


def _gpu_broadcasts(a: Shape, b: Shape) -> bool:
    if len(a) != 4:
        return False
    small, large = sorted([a, b], key=math.prod)
    batch, height, width, channels = large
    forms = ((1, 1, 1, channels), (batch, 1, 1, channels), (batch, height, width, 1))
    return small == large or (small in forms and math.prod(small) > 1)


add, subtract, multiply = (partial(binary, type) for type in (Eltwise.SUM, Eltwise.SUB, Eltwise.PROD))
divide, minimum, maximum = (partial(binary, type) for type in (Eltwise.DIV, Eltwise.MIN, Eltwise.MAX))
negate, magnitude, sign = (partial(unary, type) for type in (Eltwise.NEG, Eltwise.ABS, Eltwise.SIGN))

EMITTERS.update(Add=add, Sub=subtract, Mul=multiply, Div=divide, Min=minimum, Max=maximum)
EMITTERS.update(Neg=negate, Abs=magnitude, Sign=sign, And=minimum, Or=maximum)
EMITTERS.update(Equal=partial(binary, Eltwise.EQUAL), Xor=partial(binary, Eltwise.SQR_DIFF))


@emits("Pow")
def power(net: NetBuilder, base: BufferView, exponent: BufferView) -> BufferView:
    if exponent.is_constant and exponent.array.size == 1 and exponent.array.item() == 2:
        return multiply(net, base, base)
    return binary(Eltwise.POW, net, base, exponent)


@emits("Floor")
def floor(net: NetBuilder, x: BufferView) -> BufferView:
    return binary(Eltwise.FLOOR_DIV, net, x, 1)


@emits("Not")
def invert(net: NetBuilder, x: BufferView) -> BufferView:
    return subtract(net, 1, x)


@emits("Greater")
def greater(net: NetBuilder, a: BufferView, b: BufferView) -> BufferView:
    return maximum(net, sign(net, subtract(net, a, b)), 0)


@emits("Less")
def less(net: NetBuilder, a: BufferView, b: BufferView) -> BufferView:
    return greater(net, b, a)


@emits("LessOrEqual")
def at_most(net: NetBuilder, a: BufferView, b: BufferView) -> BufferView:
    return invert(net, greater(net, a, b))


@emits("GreaterOrEqual")
def at_least(net: NetBuilder, a: BufferView, b: BufferView) -> BufferView:
    return at_most(net, b, a)


@emits("Cast")
def cast(net: NetBuilder, x: BufferView, *, to: str) -> BufferView:
    if to == "bool":
        return magnitude(net, sign(net, x))
    return x if to == "float32" else net.truncated(x)


@emits("Log")
def logarithm(net: NetBuilder, x: BufferView) -> BufferView:
    """Takes the logarithm with Kaldi's normalisation, which can append log(rms): for one number, that is log(x).

    It floors small numbers, so it gets the square root or its reciprocal, whichever is at least 1.
    """
    root = binary(Eltwise.POW, net, x, 0.5, on_cpu=True)  # so that the CPU divides by it, even by 0
    count = math.prod(x.dims)
    column = maximum(net, root, divide(net, 1, root)).reshaped(count, 1)
    pairs = net.add("TargetRMSNorm", [column], (count, 2), add_log_stddev=1)
    halves = net.add("Slice", [pairs], (count, 1), starts=[1], ends=[2], axes=[1]).reshaped(*x.dims)
    return multiply(net, halves, multiply(net, sign(net, subtract(net, x, 1)), 2))
