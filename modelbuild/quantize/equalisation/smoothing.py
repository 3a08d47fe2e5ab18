"""Gains for the dense layers that lie between float nodes, as in SmoothQuant.

A few loud channels would set the scale of a layer's whole input or result. So they are turned down in float, and the
layer's weights make up for it. No gain reaches another layer, so each tensor's is chosen by itself.
"""

import math
from collections.abc import Sequence, Set
from dataclasses import replace

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.graph.shapes import with_rank
from modelbuild.lowering.quantization_config import QuantizationConfig
from modelbuild.quantize.exact import along, ratio, steadied, total
from modelbuild.quantize.layers import WeightedLayer
from modelbuild.quantize.tensor_statistics import TensorStatistics

_INPUT_MUST_SAVE, _RESULT_MUST_SAVE = 1.5, 2  # the factors of noise that are worth the time of a Mul
_RARE = 1000  # one new value in so many may pass the level that loud channels are turned down to
_BEYOND_CHANCE = 16  # times the median. So loud a channel is an outlier, however few its values


def smooth(
    graph: Graph,
    stats: dict[Value, TensorStatistics],
    config: QuantizationConfig,
    uint8: Set[Node],
    floats: Set[Node],
    samples: int,
) -> dict[Value, Array]:
    """Rescales the weights and the statistics in place, and returns the gains of tensors that have any.

    `samples` is the number that the statistics were measured on.
    """
    views = (WeightedLayer.of(node) for node in graph if node in uint8)
    layers = [layer for layer in views if layer and layer.weight.quant_params is None]
    readers: dict[Value, list[Node]] = {}
    for layer in layers:
        if layer.node.op_type == "Gemm":
            readers.setdefault(layer.input, []).append(layer.node)
    gains: dict[Value, Array] = {}
    for x, nodes in readers.items():
        if (x.producer is None or x.producer in floats) and _has_channels(x, stats[x]):
            gains |= _smooth_input(graph, stats, nodes, "Gemm" in config.per_channel, _count(x, samples))
    for layer in layers:
        y = layer.node.result
        if y.consumers and all(node in floats for node in y.consumers) and layer.bias and _has_channels(y, stats[y]):
            _smooth_result(graph, stats, layer, _count(y, samples))
    return gains


def _has_channels(value: Value, entry: TensorStatistics) -> bool:
    return entry.is_bounded and entry.dims == along(1, value.dims)


def _count(value: Value, samples: int) -> int:
    """Returns how many values calibration saw in each channel."""
    return samples * abs(value.size // value.dims[1])


def _headroom(count: int) -> float:
    """Returns the factor to widen a smoothed range by. Every channel now fills it, and few values understate each."""
    return min(1 + 4 / math.sqrt(count), 2)


def _widened(entry: TensorStatistics, headroom: float) -> TensorStatistics:
    return replace(entry, low=np.minimum(entry.low, 0) * headroom, high=np.maximum(entry.high, 0) * headroom)


def _smooth_input(
    graph: Graph, stats: dict[Value, TensorStatistics], readers: Sequence[Node], per_channel: bool, count: int
) -> dict[Value, Array]:
    """Puts a gain into the normalisation before the layers if only they read it, and otherwise into a new Mul."""
    x = scaled = readers[0].operands[0]
    weights = np.concatenate([node.operands[1].array for node in readers])
    gain, saving = _input_gain(stats[x], np.abs(weights), per_channel, count)
    headroom = _headroom(count)
    chain = _chain_to_scale(x) if len(readers) == len(x.consumers) and not x.is_graph_output() else []
    if saving <= (1 if chain else _INPUT_MUST_SAVE):
        return {}
    gains = {value: gain.reshape(with_rank((gain.size,), value.rank)) for value in chain}
    if chain and (scaling := chain[-1].producer):
        for index, operand in enumerate(scaling.operands):
            if operand.is_constant:
                scaling.replace_input_with(index, Builder.constant(operand.array * gain.ravel()))
        stats |= {value: _widened(stats[value], headroom).scaled(gains[value]) for value in chain}
    else:
        product = Builder(graph, after=readers[0]).restore("Mul", [x, Builder.constant(gain)], {})
        graph.move_before(readers[0], product)
        scaled = product.result
        stats[scaled] = _widened(stats[x], headroom).scaled(gain)
    for node in readers:
        node.replace_input_with(0, scaled)
        node.replace_input_with(1, Builder.constant(node.operands[1].array / gain.astype(np.float32)))
    return gains


def _input_gain(x: TensorStatistics, sizes: Array, per_channel: bool, count: int) -> tuple[Array, float]:
    """Returns the gain with the least rounding noise from input and weights together, and the factor that it saves."""
    energy = total(np.square(sizes), (0,))

    def noise(gain: Array, room: float) -> float:
        scaled = x.scaled(gain)
        peaks = (sizes / gain.astype(np.float32)).max(1).astype(np.float64)
        widths = 2 * (peaks if per_channel else np.full_like(peaks, peaks.max()))
        by_input = total(energy * np.square(room * scaled.width / gain)).item()
        return float(by_input + total(np.square(widths)).item() * total(scaled.variance).item())

    # SmoothQuant's migration strengths of 1/2, 3/4 and 1.
    full = 1 / _loudness(x.extent, count)
    half = np.sqrt(full * _above_typical(sizes.max(0, keepdims=True)))
    gains = map(steadied, (half, np.sqrt(half * full), full))
    least, gain = min(((noise(gain, _headroom(count)), gain) for gain in gains), key=lambda entry: entry[0])
    return gain, noise(np.ones(x.dims), 1) / least if least else 1.0


def _chain_to_scale(x: Value) -> list[Value]:
    """Returns the tensors from `x` back to one that is scaled by constants, if there is one that leads only to `x`."""
    chain = [x]
    while (reshape := chain[-1].made_by("Reshape")) and reshape.operands[0].sole_consumer is reshape:
        chain.append(reshape.operands[0])
    scaling = chain[-1].made_by("LayerNormalization", "Mul")
    if scaling is None or any(value.dims[-1:] != x.dims[-1:] for value in chain):
        return []
    constants = [value for value in scaling.operands if value.is_constant and value.quant_params is None]
    return chain if len(constants) == len(scaling.operands) - 1 else []


def _smooth_result(graph: Graph, stats: dict[Value, TensorStatistics], layer: WeightedLayer, count: int) -> None:
    """Turns the loud channels down in the weights, and up again in a Mul."""
    (x, _, bias), y = layer.node.operands, layer.node.result
    loudness = steadied(_loudness(stats[y].extent, count))
    even = _widened(stats[y], _headroom(count)).scaled(1 / loudness)
    noise = total(np.square(even.width * loudness)).item()
    if noise * _RESULT_MUST_SAVE >= stats[y].width * stats[y].width * loudness.size:
        return
    g = Builder(graph, after=layer.node)
    weight = layer.stored(layer.matrix / layer.by_output(loudness.astype(np.float32)))
    inner = g.again(x, weight, bias.array / loudness.ravel())
    restored = g.Mul(inner, loudness)
    g.replace(y, restored)
    graph.prune([layer.node])
    stats |= {inner: even, restored: stats.pop(y)}


def _loudness(extents: Array, count: int) -> Array:
    """Returns how far to turn down each channel, whose extent was measured on `count` values.

    With few values a channel is loud mostly by chance, and any other may be as loud on the next input. A level that a
    share of the channels passed in `count` values is passed by about `share / count` of all values, whatever their
    distribution. So the level rises from the median until that is rare.
    """
    above = _above_typical(extents)
    ordinary = np.sort(above[above <= _BEYOND_CHANCE])
    passing = ordinary.size * count // _RARE
    level = ordinary[max(ordinary.size - 1 - passing, 0)]
    return np.asarray(np.maximum(above / level, 1))


def _above_typical(sizes: Array) -> Array:
    """Returns how many times the median each size is, and 1 for the smaller ones."""
    sizes = sizes.astype(np.float64)
    return np.asarray(np.maximum(ratio(sizes, np.sort(sizes, None)[sizes.size // 2], 1.0), 1))
