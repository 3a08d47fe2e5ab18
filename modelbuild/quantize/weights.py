"""Quantizes a layer's weights, and corrects its bias for the rounding."""

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import ModelError
from modelbuild.graph import Builder, QuantParams, Value
from modelbuild.lowering.per_tensor import PerTensorParams
from modelbuild.lowering.quantization_config import QuantizationConfig, WeightType
from modelbuild.quantize.exact import total
from modelbuild.quantize.layers import WeightedLayer
from modelbuild.quantize.tensor_statistics import TensorStatistics
from modelbuild.quantize.tuning.rounding import Feedback, deviation_of

_ACCUMULATOR = 2**29  # for a bias and the output's range together; the rest of int32 is for the products
_LEAST_SCALE = 2.0**-40
_MOST_FLIPS = 4
_CORRELATION = 0.6  # taken for the cells of a feature map that one kernel covers


def quantized_constant(value: Value, storage: WeightType) -> Value:
    """Quantizes a constant with one scale."""
    if (
        value.quant_params is not None
        and value.quant_params.axis is None
        and value.quant_params.zero_point.dtype == storage.element
    ):
        held = value.quant_params.quantize(value.array)
        if storage.low <= held.min() and held.max() <= storage.high:
            return value
    finite = value.array[np.isfinite(value.array)]
    scale, zero_point = _fitted(np.array(finite.min(initial=0)), np.array(finite.max(initial=0)), storage)
    params = QuantParams(np.array(scale or 1, np.float32), np.array(zero_point, storage.element))
    return _constant(np.clip(params.quantize(value.array), storage.low, storage.high), params)


def quantized_layer(
    layer: WeightedLayer,
    config: QuantizationConfig,
    x: TensorStatistics,
    x_params: PerTensorParams,
    y_params: PerTensorParams,
    feedback: Feedback | None = None,
) -> list[Value]:
    """Quantizes the layer's weight, and its bias if it has one."""
    if not all(np.isfinite(value.array).all() for value in layer.node.operands[1:]):
        raise ModelError(f"the weights of {layer.node.result.label!r} hold NaN or infinity")
    per_channel = layer.node.op_type in config.per_channel and layer.output_axis is not None
    storage = config.per_channel[layer.node.op_type] if per_channel else config.per_tensor
    bias = np.zeros(layer.matrix.shape[:2]) if layer.bias is None else layer.bias.array.astype(np.float64)
    bias = bias.reshape(layer.groups, -1, 1, 1)
    # Kernels for 16-bit activations add up in more than 32 bits, so there only the bias has to fit.
    reach = config.steps * y_params.scale if x_params.element == "uint8" else 0
    least = np.maximum((np.abs(bias) + reach) / x_params.scale / _ACCUMULATOR, _LEAST_SCALE)

    own_scale = _own_scale(layer, per_channel)
    scale, zero_point = _chosen(layer, storage, per_channel, own_scale)
    scale = np.maximum(scale, np.maximum(least if per_channel else least.max(), scale.max() / config.scale_spread))
    scale = scale.astype(np.float32)
    seen, coverage = layer.seen(x), layer.coverage()
    low, high = storage.low - zero_point, storage.high - zero_point

    def quantized(matrix: Array, scale: Array) -> tuple[Array, Array]:
        exact = matrix / scale.astype(np.float64)
        rounded = np.clip(_rounded(exact), low, high)
        if feedback:
            adapted = feedback.rounded(exact, deviation_of(layer, seen), low, high)
            rounded = np.where(_in_saturating_pair(adapted, layer, storage), rounded, adapted)
        # Rounding errors meet inputs whose mean is not 0, and so shift every result of a channel alike.
        shift = total(total((rounded - exact) * coverage, (3,)) * seen.mean, (2,)) * scale
        return (rounded * scale).astype(np.float32), shift

    # Feedback takes a step for each input, so it is quickest on all outputs at once.
    matrix, shift = quantized(layer.matrix, scale) if feedback else layer.in_blocks(quantized, scale)
    shape = (-1,) if per_channel else ()
    zero_points = np.full(scale.shape, zero_point, storage.element).reshape(shape)
    params = QuantParams(scale.reshape(shape), zero_points, layer.output_axis if per_channel else None)
    weight = Builder.constant(layer.stored(matrix), quant_params=params)
    if layer.bias is None:
        return [weight]
    bias_scale = np.asarray(np.float32(x_params.scale) * params.scale)
    bias_params = QuantParams(bias_scale, np.zeros(bias_scale.shape, np.int32), 0 if per_channel else None)
    return [weight, _constant(bias_params.quantize((bias - shift).ravel()), bias_params)]


def _constant(quantized: Array, params: QuantParams) -> Value:
    return Builder.constant(params.dequantize(quantized), quant_params=params)


def _own_scale(layer: WeightedLayer, per_channel: bool) -> Array | None:
    """Returns the scale that a quantized source gave the weights, if it is of a kind that the target has."""
    params = layer.weight.quant_params
    if params is None or (params.axis is not None and not (per_channel and params.axis == layer.output_axis)):
        return None
    if not per_channel:
        return params.scale.reshape(1, 1, 1, 1)
    return np.broadcast_to(params.scale, layer.groups * layer.matrix.shape[1]).reshape(layer.groups, -1, 1, 1)


def _chosen(layer: WeightedLayer, storage: WeightType, per_channel: bool, own_scale: Array | None) -> tuple[Array, int]:
    """Returns a scale for each output channel or for all, and the zero point."""
    axes = (2, 3) if per_channel else None
    low, high = layer.matrix.min(axes, keepdims=True, initial=0), layer.matrix.max(axes, keepdims=True, initial=0)
    scale, zero_point = _fitted(low, high, storage)
    if limit := _pair_limit(layer, storage):
        pairs = _pair_sums(layer.matrix).max(axes, keepdims=True, initial=0)
        scale = np.maximum(scale, pairs / (limit - 1.5))  # rounding may add to both
    if own_scale is None:
        return scale, zero_point
    if storage.zero_point is None:
        lowest, highest = np.rint(low / own_scale).item(), np.rint(high / own_scale).item()
        fits = highest - lowest <= storage.high - storage.low
        return (own_scale, storage.low - int(lowest)) if fits else (scale, zero_point)
    return np.where(scale <= own_scale * (1 + 2**-16), own_scale, scale), zero_point


def _pair_limit(layer: WeightedLayer, storage: WeightType) -> int | None:
    return None if layer.matrix.shape[1:3] == (1, 1) else storage.pair_limit  # a depthwise kernel adds no pairs


def _pair_sums(matrix: Array) -> Array:
    """Returns the size of the sum of weights 0 and 1, 2 and 3, and so on, in each channels-last dot product."""
    row = matrix.swapaxes(2, 3).reshape(*matrix.shape[:2], -1, 1)
    return np.asarray(np.abs(row[:, :, :-1:2] + row[:, :, 1::2]))


def _in_saturating_pair(rounded: Array, layer: WeightedLayer, storage: WeightType) -> Array:
    """Marks both weights of each pair whose sum is over the limit."""
    groups, outputs, inputs, taps = rounded.shape
    marks = np.zeros((groups, outputs, taps * inputs, 1), bool)
    if limit := _pair_limit(layer, storage):
        marks[:, :, :-1:2] = marks[:, :, 1::2] = _pair_sums(rounded) > limit
    return marks.reshape(groups, outputs, taps, inputs).swapaxes(2, 3)


def _fitted(low: Array, high: Array, storage: WeightType) -> tuple[Array, int]:
    """Returns the finest scales at which the type reaches from `low` to `high`, which hold 0 between them."""
    low, high = low.astype(np.float64), high.astype(np.float64)
    if storage.zero_point is not None:
        reach = min(storage.high - storage.zero_point, storage.zero_point - storage.low)
        return np.maximum(-low, high) / reach, storage.zero_point
    scale = (high - low) / (storage.high - storage.low)
    return scale, storage.low + (round((-low / scale).item()) if scale.item() else 0)


def _rounded(exact: Array) -> Array:
    """Returns whole numbers whose errors cancel within each kernel, where that costs less than it saves.

    The cells under a kernel are alike, so the sum of its errors does more harm than their sizes. Each round sends the
    weight that was nearest to a tie the other way.
    """
    taps = exact.shape[3]
    if taps == 1:
        return np.asarray(np.rint(exact))
    kernels = np.ascontiguousarray(exact).reshape(-1, taps)
    rounded = np.rint(kernels)
    errors, unsettled = rounded - kernels, np.arange(len(kernels))
    for _ in range(_MOST_FLIPS):
        drift = total(errors, (1,)).ravel()
        far = np.flatnonzero(np.abs(drift) > 0.5)  # a flip would take any other further from 0
        unsettled, drift = unsettled[far], drift[far]
        excess = errors.take(far, 0) * np.sign(drift)[:, None]
        tap = excess.argmax(1)
        most = excess.take(tap + taps * np.arange(len(far)))
        cost = (1 - _CORRELATION) * (1 - 2 * most)
        helps = np.flatnonzero((cost < _CORRELATION * (2 * np.abs(drift) - 1)) & (most > 0.25))
        unsettled = unsettled[helps]
        rounded.ravel()[taps * unsettled + tap[helps]] -= np.sign(drift[helps])
        errors = rounded.take(unsettled, 0) - kernels.take(unsettled, 0)
    return np.asarray(rounded.reshape(exact.shape))
