"""The exact rewrites that only the HTP needs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from modelbuild.graph import Builder, Value
from modelbuild.graph.decompositions import cut, flip, pad
from modelbuild.graph.shapes import with_size


def with_attributes(attrs: Mapping[str, Any], g: Builder, x: Value, **_: Any) -> Value:
    return g.again(x, **attrs)


def with_scalar(g: Builder, *operands: Value) -> Value:
    return g.again(*(g.constant(value.array.flat[0]) if value.is_constant else value for value in operands))


def bias_to_add(g: Builder, x: Value, weight: Value, bias: Value, **_: Any) -> Value:
    """Builds a Conv or ConvTranspose with a bias of zeros, then an Add."""
    spread = g.Reshape(bias, shape=with_size((1,) * x.rank, 1, bias.size))
    return g.Add(g.again(x, weight, np.zeros(bias.size)), spread)


def plain_cumulative_sum(g: Builder, x: Value, *, axis: int, exclusive: bool, reverse: bool) -> Value:
    """Flips the operand to sum in reverse, and shifts it by one to leave each element out of its own sum."""
    if reverse:
        return flip(g, g.again(flip(g, x, axis), reverse=False), axis)
    shift = np.concatenate([with_size((0,) * x.rank, axis, amount) for amount in (1, 0)]).tolist()
    return g.again(cut(g, pad(g, x, shift), axis, 0, -1), exclusive=False)


def last_index_by_flipping(g: Builder, x: Value, *, axis: int, **_: bool) -> Value:
    """Rewrites an ArgMax or ArgMin that takes the last of equal extremes as one that takes the first."""
    return g.Sub(x.dims[axis] - 1, g.again(flip(g, x, axis), select_last_index=False))


def arg_min_by_negating(g: Builder, x: Value, **attrs: Any) -> Value:
    """Avoids the HTP's ArgMin of floats, which is wrong after some Slices and Gathers."""
    return g.ArgMax(g.Neg(x), **attrs)


def unequal_to_zero(g: Builder, x: Value, **_: Any) -> Value:
    """Casts integers to bool. The HTP's own Cast takes negative ones for false."""
    return g.Not(g.Equal(x, 0))


def quotient_of_magnitudes(g: Builder, a: Value, b: Value) -> Value:
    """Divides integers. ONNX rounds towards zero and the HTP down, which agree where nothing is negative."""
    return g.Mul(g.Div(g.Abs(a), g.Abs(b)), g.Mul(g.Sign(a), g.Sign(b)))


def cast_of_whole_numbers(g: Builder, x: Value, **_: Any) -> Value:
    """Drops the fraction before a Cast to integers, since the compiler cancels that against a Cast back."""
    return g.again(g.Mul(g.Sign(x), g.Floor(g.Abs(x))))
