"""Choosing the gains for a graph, and putting them into its weights."""

import math
from collections.abc import Mapping, Set
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.lowering.per_tensor import clamp_of
from modelbuild.lowering.quantization_config import REARRANGING, SELECTING, QuantizationConfig
from modelbuild.quantize.equalisation.noise import Noise
from modelbuild.quantize.equalisation.products import add_at_borders, add_before_joins, remove_product
from modelbuild.quantize.equalisation.sensitivity import sensitivities, shared_out
from modelbuild.quantize.equalisation.ties import PINNED, Ties
from modelbuild.quantize.exact import ratio, steadied
from modelbuild.quantize.layers import WeightedLayer
from modelbuild.quantize.tensor_statistics import StatisticsByValue, TensorStatistics

_ROUNDING = 12 * 255**2  # the square of a range, over the variance of rounding to 8 bits within it
_MOST_DEVIATIONS = 7  # beyond which a channel's peak says nothing about its neighbours
_FEW_CELLS = 16 * 16  # to a channel. One with more shows its peaks within a few samples
_ROUNDS = 5
_STEPS = 10  # to a round; four times as many lower the noise by under 0.1%
_ALL_MUST_SAVE, _EACH_MUST_SAVE = 1.4, 1.003  # factors of noise. In a deep model, many small savings add up


class _Solution(NamedTuple):
    ties: Ties
    noise: Noise
    gains: Array  # by label
    amount: float  # of noise


def equalise(
    graph: Graph,
    stats: dict[Value, TensorStatistics],
    config: QuantizationConfig,
    uint8: Set[Node],
    fixed: Set[Node],
    *,
    at_any_cost: bool = False,
) -> tuple[dict[Value, Array], float]:
    """Rescales the graph's weights and the statistics in place. The `fixed` nodes stay as they are.

    With `at_any_cost`, a product is added wherever it lowers the noise, by however little.

    Returns the gains of the tensors that have any, and an estimate of the outputs' noise relative to their power.
    """
    if not all(entry.is_bounded for value, entry in stats.items() if value.is_float):
        return {}, math.inf
    products = add_before_joins(graph, stats, uint8 - fixed)
    uint8 = {*uint8, *(node for node in products if config.has_kernel is None or config.has_kernel(node))}
    plain = _solved(graph, stats, config, uint8, fixed)
    ties, _, gains, amount = _with_products(graph, stats, config, uint8, fixed, plain.amount, at_any_cost) or plain
    _apply(ties, gains)
    by_value = {value: gains[ties[value]] for value in stats if (gains[ties[value]] != 1).any()}
    stats |= {value: stats[value].scaled(gain) for value, gain in by_value.items()}
    return by_value, amount / _ROUNDING


def _with_products(
    graph: Graph,
    stats: dict[Value, TensorStatistics],
    config: QuantizationConfig,
    uint8: Set[Node],
    fixed: Set[Node],
    amount_without: float,
    at_any_cost: bool,
) -> _Solution | None:
    """Solves with products at the borders of float, if those are worth their time. Else the graph is unchanged."""
    products = add_at_borders(graph, stats, config, uint8, fixed)
    all_must_save, each_must_save = (1, 1) if at_any_cost else (_ALL_MUST_SAVE, _EACH_MUST_SAVE)
    while products:
        solution = _solved(graph, stats, config, uint8, fixed)
        worthwhile = solution.amount * all_must_save < amount_without
        idle = [product for product in products if not (worthwhile and _pays(product, solution, uint8, each_must_save))]
        if not idle:
            return solution
        for product in idle:
            remove_product(graph, stats, product)
            products.remove(product)
    return None


def _solved(
    graph: Graph, stats: StatisticsByValue, config: QuantizationConfig, uint8: Set[Node], fixed: Set[Node]
) -> _Solution:
    ties, harm, noise = Ties(graph, stats, fixed), sensitivities(graph, stats), Noise()
    for node in graph:
        for value in node.results:
            if value.is_float and node not in fixed and _is_rounded(node, value, config, uint8):
                # An activation that is off passes no noise on, as the sensitivity before it has allowed for.
                rounded = node.operands[0] if node.op_type in ("Relu", "Clip") else value
                _add_tensor(noise, ties[value], _with_reach(node, value, stats), harm[rounded] / config.fineness**2)
    weights = [_Weights(layer, config, ties, noise, harm) for layer in ties.layers if layer.node in uint8]

    gains = np.ones(len(ties.least))
    for _ in range(_ROUNDS):
        for weight in weights:
            weight.add_peaks(gains)
        gains = noise.descended(gains, ties.least, ties.most, _STEPS)
    gains = steadied(gains)
    return _Solution(ties, noise, gains, noise.amount(gains))


def _pays(product: Node, solution: _Solution, uint8: Set[Node], must_save: float) -> bool:
    """Tells whether the noise would grow that much if the uint8 side of a product had the gains of its float side."""
    (ties, noise, gains, amount), x, y = solution, product.operands[0], product.result
    inner, outer = (ties.of_channels(v, product.operands[1].dims) for v in ((x, y) if x.producer in uint8 else (y, x)))
    without = gains.copy()
    without[inner] = np.where(inner == PINNED, 1, gains[outer])
    return noise.amount(without) > must_save * amount


def _is_rounded(node: Node, value: Value, config: QuantizationConfig, uint8: Set[Node]) -> bool:
    if node not in uint8:
        return any(consumer in uint8 for consumer in value.consumers)
    consumer = value.sole_consumer
    is_clamped = consumer is not None and consumer in uint8 and consumer.op_type in ("Relu", "Clip")
    is_folded = is_clamped and node.op_type in config.saturates
    return not is_folded and node.op_type not in REARRANGING | SELECTING


def _with_reach(node: Node, value: Value, stats: StatisticsByValue) -> TensorStatistics:
    """Returns a result's statistics, with room for the channels of a Relu that the samples seldom turned on.

    Such a channel has shown only the foot of its peaks. If its gain filled the range with that, the first input that
    it responds to would be clipped. The operand tells more: it is taken to reach as many deviations as its neighbours.
    """
    x, y = stats.get(node.operands[0]), stats[value]
    is_small = abs(value.size) <= _FEW_CELLS * y.low.size
    if not (node.op_type in ("Relu", "Clip") and is_small and x and x.dims == y.dims):
        return y
    deviations = min(ratio(x.high - x.mean, x.deviation).max(), _MOST_DEVIATIONS)
    reach = np.minimum(x.mean + deviations * x.deviation, clamp_of(node)[1])
    return replace(y, high=np.maximum(y.high, reach))


def _add_tensor(noise: Noise, labels: Array, entry: TensorStatistics, harm: Array) -> None:
    low, high = entry.span
    if low or high:
        labels, extent = np.broadcast_arrays(labels, entry.extent)
        width = (max(high, 0) - min(low, 0)) / extent.max()
        quantizer, pool = noise.numbered(2)
        noise.add_peaks(quantizer=quantizer, size=extent * width, over=labels, under=PINNED)
        noise.add_rows(quantizer=quantizer, harm=shared_out(harm, labels.shape), label=labels, pool=pool)
        noise.add_columns(pool=pool, variance=1.0, label=PINNED)


class _Weights:
    """A layer's part in the noise. Of its weights, only those that have been the peak of a row or a column count."""

    def __init__(
        self, layer: WeightedLayer, config: QuantizationConfig, ties: Ties, noise: Noise, harm: Mapping[Value, Array]
    ) -> None:
        self._noise = noise
        self._sizes = layer.in_blocks(_largest_taps)[0]
        self._counted = np.zeros(self._sizes.shape, bool)
        self._over, self._under = _labels(layer, ties)
        self._per_channel = layer.node.op_type in config.per_channel
        # Each set of quantizers, and its scale for a peak of 1. The layer's peak is a floor under every channel's.
        self._quantizers = [(noise.numbered(1), 2 / config.scale_spread if self._per_channel else 2)]
        if self._per_channel:
            self._quantizers.append((noise.numbered(self._over.size).reshape(self._over.shape), 2))
        pools = noise.numbered(layer.groups).reshape(-1, 1, 1, 1)
        rows = layer.by_output(shared_out(harm[layer.node.result], layer.output_channels))
        x = layer.seen(ties.stats[layer.input])
        for quantizers, _ in self._quantizers:
            noise.add_rows(quantizer=quantizers, harm=rows * layer.matrix.shape[3], label=self._over, pool=pools)
        variance = x.power if layer.bias is None else x.variance  # a bias mends the error on the mean
        noise.add_columns(pool=pools, variance=variance, label=self._under)

    def add_peaks(self, gains: Array) -> None:
        heights = self._sizes * gains[self._over].astype(np.float32) / gains[self._under].astype(np.float32)
        if self._per_channel:
            heights /= np.maximum(heights.max(2, keepdims=True), np.finfo(np.float32).tiny)
        peaks = np.zeros(heights.shape, bool)
        for axis in (1, 2):
            np.put_along_axis(peaks, heights.argmax(axis, keepdims=True), True, axis)
        new = np.nonzero(peaks & ~self._counted)
        self._counted |= peaks
        for quantizers, step in self._quantizers:
            ids, over, under = (np.broadcast_to(x, peaks.shape)[new] for x in (quantizers, self._over, self._under))
            self._noise.add_peaks(
                quantizer=ids, size=step * self._sizes[new].astype(np.float64), over=over, under=under
            )


def _largest_taps(matrix: Array) -> list[Array]:
    """Compares a tap at a time, since NumPy's `max` is slow along a short axis."""
    return [reduce(np.maximum, np.moveaxis(np.abs(matrix), 3, 0))[..., None]]


def _labels(layer: WeightedLayer, ties: Ties) -> tuple[Array, Array]:
    """Returns the labels of the layer's outputs and of its inputs, laid out to broadcast against its matrix."""
    outputs = layer.by_output(ties.of_channels(layer.node.result, layer.output_channels))
    return outputs, layer.by_input(ties.of_channels(layer.input, layer.input_channels))


def _apply(ties: Ties, gains: Array) -> None:
    for layer in ties.layers:
        over, under = (gains[labels] for labels in _labels(layer, ties))
        if layer.bias is not None:
            layer.node.replace_input_with(2, Builder.constant(layer.bias.array * over.ravel()))
        (matrix,) = layer.in_blocks(lambda block, a, b: [(block * (a / b)).astype(np.float32)], over, under)
        layer.node.replace_input_with(1, Builder.constant(layer.stored(matrix)))
    for node in ties.shifts:
        index = int(node.operands[1].is_constant)
        node.replace_input_with(index, Builder.constant(node.operands[index].array * gains[ties[node.result]]))
    for node in ties.norms:
        gain = gains[ties[node.result]].ravel()
        for index, parameter in enumerate(node.operands[1:], 1):
            node.replace_input_with(index, Builder.constant(parameter.array * gain))
