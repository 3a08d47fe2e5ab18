"""Rounding a layer's weights to codes, and mending its bias for the rounding."""

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import ModelError
from modelbuild.graph import Builder, QuantParams, Value
from modelbuild.lowering.quantization_config import QuantizationConfig, WeightType
from modelbuild.quantize.activations import ActivationParams
from modelbuild.quantize.exact import total
from modelbuild.quantize.layers import WeightedLayer
from modelbuild.quantize.tensor_statistics import TensorStatistics

_ACCUMULATOR = 2**29  # for a bias and the output's range together; the rest of int32 is for the products
_LEAST_SCALE = 2.0**-40
_MOST_FLIPS = 4
_CORRELATION = 0.6  # taken for the cells of a feature map that one kernel covers


def coded_constant(value: Value, codes: WeightType) -> Value:
    """A constant with one scale."""
    if (
        value.quant_params is not None
        and value.quant_params.axis is None
        and value.quant_params.zero_point.dtype == codes.element
    ):
        held = value.quant_params.quantize(value.array)
        if codes.low <= held.min() and held.max() <= codes.high:
            return value
    finite = value.array[np.isfinite(value.array)]
    scale, zero_point = _fitted(np.array(finite.min(initial=0)), np.array(finite.max(initial=0)), codes)
    quant_params = QuantParams(np.array(scale or 1, np.float32), np.array(zero_point, codes.element))
    return Builder.constant(
        quant_params.dequantize(np.clip(quant_params.quantize(value.array), codes.low, codes.high)),
        quant_params=quant_params,
    )


def coded_layer(
    layer: WeightedLayer,
    scheme: QuantizationConfig,
    x: TensorStatistics,
    input_steps: ActivationParams,
    output_steps: ActivationParams,
) -> list[Value]:
    """The layer's weight, and its bias if it has one, on their grids."""
    if not all(np.isfinite(value.array).all() for value in layer.node.operands[1:]):
        raise ModelError(f"the weights of {layer.node.result.label!r} hold NaN or infinity")
    per_channel = layer.node.op_type in scheme.per_channel and layer.output_axis is not None
    codes = scheme.per_channel[layer.node.op_type] if per_channel else scheme.per_tensor
    bias = np.zeros(layer.matrix.shape[:2]) if layer.bias is None else layer.bias.array.astype(np.float64)
    bias = bias.reshape(layer.groups, -1, 1, 1)
    least = np.maximum((np.abs(bias) + 255 * output_steps.scale) / input_steps.scale / _ACCUMULATOR, _LEAST_SCALE)

    own_scale = _own_scale(layer, per_channel)
    scale, zero_point = _chosen(layer, codes, per_channel, own_scale)
    scale = np.maximum(scale, np.maximum(least if per_channel else least.max(), scale.max() / scheme.scale_spread))
    scale = scale.astype(np.float32)
    exact = layer.matrix / scale.astype(np.float64)
    steps = np.clip(_rounded(exact), codes.low - zero_point, codes.high - zero_point)

    shape = (-1,) if per_channel else ()
    zero_points = np.full(scale.shape, zero_point, codes.element).reshape(shape)
    quant_params = QuantParams(scale.reshape(shape), zero_points, layer.output_axis if per_channel else None)
    weight = Builder.constant(layer.stored(steps * scale), quant_params=quant_params)
    if layer.bias is None:
        return [weight]
    # Rounding errors meet inputs whose mean is not 0, and so shift every result of a channel alike.
    shift = total((steps - exact) * layer.seen(x).mean * layer.coverage(), (3, 2)) * scale
    bias_scale = np.asarray(np.float32(input_steps.scale) * quant_params.scale)
    bias_grid = QuantParams(bias_scale, np.zeros(bias_scale.shape, np.int32), 0 if per_channel else None)
    return [
        weight,
        Builder.constant(bias_grid.dequantize(bias_grid.quantize((bias - shift).ravel())), quant_params=bias_grid),
    ]


def _own_scale(layer: WeightedLayer, per_channel: bool) -> Array | None:
    """The scale that a quantized source gave the weights, if it is of a kind that the target has."""
    quant_params = layer.weight.quant_params
    if quant_params is None or (
        quant_params.axis is not None and not (per_channel and quant_params.axis == layer.output_axis)
    ):
        return None
    if not per_channel:
        return quant_params.scale.reshape(1, 1, 1, 1)
    return np.broadcast_to(quant_params.scale, layer.groups * layer.matrix.shape[1]).reshape(layer.groups, -1, 1, 1)


def _chosen(layer: WeightedLayer, codes: WeightType, per_channel: bool, own_scale: Array | None) -> tuple[Array, int]:
    """A scale for each output channel or for all, and the zero point."""
    axes = (2, 3) if per_channel else None
    low, high = layer.matrix.min(axes, keepdims=True, initial=0), layer.matrix.max(axes, keepdims=True, initial=0)
    scale, zero_point = _fitted(low, high, codes)
    if codes.pair_limit is not None and layer.matrix.shape[1:3] != (1, 1):  # a depthwise kernel adds no pairs
        row = layer.matrix.swapaxes(2, 3).reshape(layer.groups, layer.matrix.shape[1], -1, 1)
        pairs = np.abs(row[:, :, :-1:2] + row[:, :, 1::2]).max(axes, keepdims=True, initial=0)
        scale = np.maximum(scale, pairs / (codes.pair_limit - 1.5))  # rounding may add to both
    if own_scale is None:
        return scale, zero_point
    if codes.zero_point is None:
        lowest, highest = np.rint(low / own_scale).item(), np.rint(high / own_scale).item()
        fits = highest - lowest <= codes.high - codes.low
        return (own_scale, codes.low - int(lowest)) if fits else (scale, zero_point)
    return np.where(scale <= own_scale * (1 + 2**-16), own_scale, scale), zero_point


def _fitted(low: Array, high: Array, codes: WeightType) -> tuple[Array, int]:
    """The finest scales at which the codes reach from `low` to `high`, which hold 0 between them."""
    low, high = low.astype(np.float64), high.astype(np.float64)
    if codes.zero_point is not None:
        reach = min(codes.high - codes.zero_point, codes.zero_point - codes.low)
        return np.maximum(-low, high) / reach, codes.zero_point
    scale = (high - low) / (codes.high - codes.low)
    return scale, codes.low + (round((-low / scale).item()) if scale.item() else 0)


def _rounded(exact: Array) -> Array:
    """Whole numbers whose errors cancel within each kernel, where that costs less than it saves.

    The cells under a kernel are alike, so the sum of its errors does more harm than their sizes. Each round sends the
    weight that was nearest to a tie the other way.
    """
    steps = np.rint(exact)
    for _ in range(_MOST_FLIPS if exact.shape[3] > 1 else 0):
        errors = steps - exact
        drift = total(errors, (3,))
        excess = errors * np.sign(drift)
        tap = excess.argmax(3, keepdims=True)
        cost = (1 - _CORRELATION) * (1 - 2 * np.take_along_axis(excess, tap, 3))
        helps = (cost < _CORRELATION * (2 * np.abs(drift) - 1)) & (np.take_along_axis(excess, tap, 3) > 0.25)
        np.put_along_axis(steps, tap, np.take_along_axis(steps, tap, 3) - np.sign(drift) * helps, 3)
    return np.asarray(steps)
