"""The ranges of quantization-aware training, and weights that were stored in eight bits."""

from typing import NamedTuple

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import require, require_choice
from modelbuild.frontends.tensorflow.readers.arithmetic import divide_or_zero
from modelbuild.frontends.tensorflow.readers.table import integer, reads, real
from modelbuild.graph import Builder, QuantParams, Value, decompositions


class _Range(NamedTuple):
    """Holds a range, moved so that zero is one of its steps. It has one entry, or one for each channel."""

    low: Array
    high: Array
    scale: Array
    zero_point: Array


def _nudged(low: Array, high: Array, num_bits: int, narrow_range: bool) -> _Range:
    """Nudges a range in float32 throughout, as TensorFlow does, since the zero point often lies on a tie."""
    require(2 <= num_bits <= 16, f"num_bits={num_bits} is not between 2 and 16")
    require((low < high).all(), lambda: f"the minimum {low} is not below the maximum {high}")
    first, last = np.float32(narrow_range), np.float32(2**num_bits - 1)
    scale = (high - low) / (last - first)
    zero_point = np.floor(np.clip(first - low / scale, first, last) + np.float32(0.5))
    return _Range((first - zero_point) * scale, (last - zero_point) * scale, scale, zero_point)


@reads("FakeQuantWithMinMaxArgs")
def fake_quantize_by_attributes(
    g: Builder, x: Value, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    return fake_quantize(g, x, g.constant(min), g.constant(max), num_bits=num_bits, narrow_range=narrow_range)


@reads("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quantize(
    g: Builder, x: Value, low: Value, high: Value, *, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    if low.scalar == high.scalar == 0:  # a range that training never set
        return g.Mul(x, 0.0)
    span = _nudged(low.array, high.array, num_bits, narrow_range)
    if num_bits <= 8 and not x.is_constant and not low.rank:
        x = x if num_bits == 8 and not narrow_range else g.Clip(x, low=span.low, high=span.high)
        return g.FakeQuantize(x, scale=float(span.scale), zero_point=int(span.zero_point))
    above_low = g.Sub(g.Max(g.Min(x, span.high), span.low), span.low)
    stepped = g.Add(g.Mul(g.Floor(g.Add(g.Div(above_low, span.scale), 0.5)), span.scale), span.low)
    if num_bits > 8 or not x.is_constant:
        return stepped
    axis = x.rank - 1 if low.rank else None
    quant_params = QuantParams(np.asarray(span.scale), np.asarray(span.zero_point, np.uint8), axis)
    return g.constant(quant_params.fake_quantize(stepped.array), quant_params=quant_params)


@reads("QuantizeAndDequantizeV3")
def round_trip_by_operands(
    g: Builder,
    x: Value,
    low: Value,
    high: Value,
    num_bits: Value,
    *,
    signed_input: bool = True,
    range_given: bool = True,
    narrow_range: bool = False,
    axis: int = -1,
) -> Value:
    options = {"signed_input": signed_input, "range_given": range_given, "narrow_range": narrow_range}
    return round_trip(g, x, low, high, num_bits=integer(num_bits), round_mode="HALF_TO_EVEN", axis=axis, **options)


@reads("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
def round_trip(
    g: Builder,
    x: Value,
    low: Value,
    high: Value,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Value:
    """Rounds to multiples of the smallest step that covers the range. An axis of -1 means one range for all."""
    require_choice("round_mode", round_mode, ("HALF_TO_EVEN", "HALF_UP"))
    require(2 <= num_bits <= 24, f"num_bits={num_bits} is not between 2 and 24")
    half = 2 ** (num_bits - 1)
    first, last = (narrow_range - half, half - 1) if signed_input else (0, 2 * half - 1)
    others = [index for index in range(x.rank) if index != axis]
    if not range_given:
        low, high = g.ReduceMin(x, axes=others), g.ReduceMax(x, axes=others)
    elif axis != -1:
        low, high = (decompositions.unsqueeze(g, bound, others) for bound in (low, high))
    step = g.Relu(g.Max(g.Div(high, last), g.Div(low, first)) if first else g.Div(high, last))
    is_8_bits = num_bits <= 8 and step.is_constant and (step.array > 0).all()
    zero_point = 128 * signed_input
    if is_8_bits and not x.is_constant and step.size == 1 and round_mode == "HALF_TO_EVEN":
        x = x if last - first == 255 else g.Clip(x, low=first * real(step), high=last * real(step))
        return g.FakeQuantize(x, scale=real(step), zero_point=zero_point)
    steps = divide_or_zero(g, x, step)
    steps = g.Clip(steps, low=first, high=last) if range_given else steps
    steps = g.Round(steps) if round_mode == "HALF_TO_EVEN" else g.Floor(g.Add(steps, 0.5))
    result = g.Mul(steps, step)
    if not (is_8_bits and result.is_constant and steps.array.min() >= first):
        return result
    scale = step.array.reshape(() if axis == -1 else -1)
    quant_params = QuantParams(scale, np.full(scale.shape, zero_point, np.uint8), None if axis == -1 else axis)
    return g.constant(result.array, quant_params=quant_params)


@reads("Dequantize")
def dequantize(
    g: Builder,
    quantized: Value,
    low: Value,
    high: Value,
    *,
    mode: str = "MIN_COMBINED",
    narrow_range: bool = False,  # bears only on the mode SCALED
    axis: int = -1,
) -> Value:
    require_choice("mode", mode, ("MIN_COMBINED", "MIN_FIRST"))
    require(axis == -1 and quantized.element == np.uint8, "only quint8 with one range is supported")
    first, step = real(low), (real(high) - real(low)) / 255
    if mode == "MIN_FIRST" and step:
        first = np.trunc(first / step + np.copysign(0.5, first)) * step
    return g.constant(first + quantized.array * step)
