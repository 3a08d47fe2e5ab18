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
            gains |= _smooth_input(graph, stats, nodes, "Gemm" in config.per_channel, _headroom(x, samples))
    for layer in layers:
        y = layer.node.result
        if y.consumers and all(node in floats for node in y.consumers) and layer.bias and _has_channels(y, stats[y]):
            _smooth_result(graph, stats, layer, _headroom(y, samples))
    return gains


def _has_channels(value: Value, entry: TensorStatistics) -> bool:
    return entry.is_bounded and entry.dims == along(1, value.dims)


def _headroom(value: Value, samples: int) -> float:
    """Returns the factor to widen a smoothed range by. Every channel now fills it, and few values understate each."""
    values = samples * abs(value.size // value.dims[1])
    return min(1 + 4 / math.sqrt(values), 2)


def _widened(entry: TensorStatistics, headroom: float) -> TensorStatistics:
    return replace(entry, low=np.minimum(entry.low, 0) * headroom, high=np.maximum(entry.high, 0) * headroom)


def _smooth_input(
    graph: Graph, stats: dict[Value, TensorStatistics], readers: Sequence[Node], per_channel: bool, headroom: float
) -> dict[Value, Array]:
    """Puts a gain into the normalisation before the layers if only they read it, and otherwise into a new Mul."""
    x = scaled = readers[0].operands[0]
    weights = np.concatenate([node.operands[1].array for node in readers])
    gain, saving = _input_gain(stats[x], np.abs(weights), per_channel, headroom)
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


def _input_gain(x: TensorStatistics, sizes: Array, per_channel: bool, headroom: float) -> tuple[Array, float]:
    """Returns the gain with the least rounding noise from input and weights together, and the factor that it saves."""
    energy = total(np.square(sizes), (0,))

    def noise(gain: Array, room: float = headroom) -> float:
        scaled = x.scaled(gain)
        peaks = (sizes / gain.astype(np.float32)).max(1).astype(np.float64)
        widths = 2 * (peaks if per_channel else np.full_like(peaks, peaks.max()))
        by_input = total(energy * np.square(room * scaled.width / gain)).item()
        return float(by_input + total(np.square(widths)).item() * total(scaled.variance).item())

    # SmoothQuant's migration strengths of 1/2, 3/4 and 1.
    full = 1 / _above_typical(x.extent)
    half = np.sqrt(full * _above_typical(sizes.max(0, keepdims=True)))
    least, gain = min(((noise(g), g) for g in map(steadied, (half, np.sqrt(half * full), full))), key=lambda e: e[0])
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


def _smooth_result(graph: Graph, stats: dict[Value, TensorStatistics], layer: WeightedLayer, headroom: float) -> None:
    """Turns the loud channels down in the weights, and up again in a Mul."""
    (x, _, bias), y = layer.node.operands, layer.node.result
    loudness = steadied(_above_typical(stats[y].extent))
    even = _widened(stats[y], headroom).scaled(1 / loudness)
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


def _above_typical(sizes: Array) -> Array:
    """Returns how many times the median each size is, and 1 for the smaller ones."""
    sizes = sizes.astype(np.float64)
    return np.asarray(np.maximum(ratio(sizes, np.sort(sizes, None)[sizes.size // 2], 1.0), 1))
