"""Sin, Cos and Atan, for which MACE has no kernel, as polynomials."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from modelbuild.formats.mace.format import Eltwise
from modelbuild.spec.precision import FP16
from modelbuild.targets.netdef.emitter.arithmetic import divide, floor, magnitude, multiply, sign, subtract, unary
from modelbuild.targets.netdef.emitter.net import EMITTERS, KernelLayout, NetBuilder, emits
from modelbuild.targets.netdef.emitter.tensors import BufferView

ANGLE_LIMIT = 2.0**19  # from here on Sin and Cos give NaN; such floats lie 1/16 apart

_OVERFLOWING = 2.0**128 / ANGLE_LIMIT
# The first two have five bits, so their products with any count of half turns below the limit are exact.
_PI_IN_PARTS = (25 / 8, 17 / 1024, math.pi - 25 / 8 - 17 / 1024)
# Chebyshev fits of f(x) / x in powers of x * x, the highest first: the sine up to 1.7, and the arctangent up to 1.
_SINE = (2.5800796e-06, -0.0001979728, 0.008332881, -0.16666651, 1.0)
_ARCTANGENT = (-0.004559792, 0.02378052, -0.058829755, 0.098688655, -0.1400329, 0.19966961, -0.3333181, 0.9999999)


def _sine(half_turns: float, net: NetBuilder, x: BufferView) -> BufferView:
    """Computes `sin(x + half_turns * pi)`, from the distance to its nearest zero."""
    x = _in_float32(net, x)
    within = multiply(net, x, _OVERFLOWING)  # infinite past the limit, which makes NaN of the rest
    count = floor(net, _affine(net, within, 1 / math.pi / _OVERFLOWING, 0.5 + half_turns))
    zero = subtract(net, count, half_turns) if half_turns else count
    for part in _PI_IN_PARTS:
        x = _weighted_sum(net, x, zero, -part)
    is_odd = _weighted_sum(net, count, floor(net, multiply(net, count, 0.5)), -2)
    return multiply(net, _odd_polynomial(net, x, _SINE), _affine(net, is_odd, -2, 1))


EMITTERS.update(Sin=partial(_sine, 0), Cos=partial(_sine, 0.5))


@emits("Atan")
def arctangent(net: NetBuilder, x: BufferView) -> BufferView:
    """Uses the polynomial up to 1, and beyond that a right angle less the arctangent of the reciprocal."""
    x = _in_float32(net, x)
    near = unary(Eltwise.CLIP, net, x, coeff=(-1.0, 1.0))
    far = unary(Eltwise.CLIP, net, magnitude(net, x), coeff=(1.0, 2.0**30))  # a GPU may not divide by infinity
    angle = _odd_polynomial(net, divide(net, near, far), _ARCTANGENT)
    turn = multiply(net, _weighted_sum(net, near, angle, -4 / math.pi), sign(net, subtract(net, far, 1)))
    return _weighted_sum(net, angle, turn, math.pi / 2)


def _in_float32(net: NetBuilder, x: BufferView) -> BufferView:
    """Returns the tensor as it is held, and on the CPU if the GPU would compute in float16."""
    held = net.floats(x).as_held
    return net.copied(held) if net.options.precision == FP16 and held.buffer.maybe_on_gpu else held


def _odd_polynomial(net: NetBuilder, x: BufferView, coefficients: Sequence[float]) -> BufferView:
    square = multiply(net, x, x)
    total = _affine(net, square, *coefficients[:2])
    for coefficient in coefficients[2:]:
        total = _affine(net, multiply(net, total, square), 1, coefficient)
    return multiply(net, total, x)


def _affine(net: NetBuilder, x: BufferView, slope: float, shift: float) -> BufferView:
    weights: dict[str, Any] = {} if slope == 1 else {"coeff": (float(slope), 1.0)}
    return unary(Eltwise.SUM, net, x, scalar_input=float(shift), **weights)


def _weighted_sum(net: NetBuilder, a: BufferView, b: BufferView, weight: float) -> BufferView:
    """Computes `a + weight * b` in one operator."""
    arguments = {"type": Eltwise.SUM, "coeff": (1.0, float(weight))}
    return net.add("Eltwise", [a, b], a.dims, KernelLayout.EITHER, on_cpu=a.rank != 4, **arguments)
