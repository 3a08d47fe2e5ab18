"""Last layers whose channels are unlike, as when fusion has put the image's size or a mask into their weights."""

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.lowering.per_tensor import FEWEST_STEPS
from modelbuild.lowering.quantization_config import QuantizationConfig
from modelbuild.quantize import tracing
from modelbuild.quantize.exact import steadied, total
from modelbuild.quantize.fallback.analysis import Analysis
from modelbuild.quantize.fallback.masks import LEAST_MASK, feeds_softmax
from modelbuild.quantize.layers import WeightedLayer
from modelbuild.quantize.tensor_statistics import TensorStatistics

_DEAD = 2.0**-16  # of the loudest channel: about the last of the six digits in a lock
_DROWNING = 2.0**12  # a bias of this many ranges leaves none of a channel's own digits in a lock
_MOST_QUANTITIES = 32  # more channels than this after an activation are features, of which some are always quiet


def split_off_scales(graph: Graph, stats: dict[Value, TensorStatistics], config: QuantizationConfig) -> None:
    """Moves each such layer's scales and bias into a Mul and an Add after it, which then fall back to float."""
    analysis = Analysis(graph, stats, config)
    outputs, clamped = analysis.reaching_outputs(tracing.is_traceable), analysis.reaching_outputs(_moves_or_clamps)
    for node in analysis.nodes:
        layer, y = WeightedLayer.of(node), node.result
        if layer is None or layer.weight.quant_params is not None or stats[y].dims != layer.output_channels:
            continue
        if not (stats[y].is_bounded and stats[layer.input].is_bounded):
            continue
        if y in outputs or (y in clamped and stats[y].low.size <= _MOST_QUANTITIES):
            _split(graph, layer, _scales(layer, stats[layer.input]), stats)
        elif feeds_softmax(y) and np.abs(_bias(layer)).max() >= LEAST_MASK:
            _split(graph, layer, np.ones(layer.output_channels), stats)


def _moves_or_clamps(node: Node) -> bool:
    return tracing.is_traceable(node) or node.op_type in ("Relu", "Clip", "LeakyRelu")


def _bias(layer: WeightedLayer) -> Array:
    return np.zeros(layer.output_channels) if layer.bias is None else layer.bias.array.reshape(layer.output_channels)


def _scales(layer: WeightedLayer, x: TensorStatistics) -> Array:
    """Returns how much each channel varies beside the loudest, judging by the weights, since samples may be few."""
    sizes = np.sqrt(total(np.square(layer.matrix, dtype=np.float64) * layer.seen(x).variance, (3, 2)))
    is_alive = sizes > _DEAD * sizes.max()
    return np.where(is_alive, steadied(sizes / (sizes.max() or 1)), 1).reshape(layer.output_channels)


def _unshifted(y: TensorStatistics, bias: Array) -> TensorStatistics:
    """Returns the statistics without the bias. A channel that its bias drowns is taken to be like the others."""
    entry = TensorStatistics.of(y.low - bias, y.high - bias, y.mean - bias, y.deviation)
    is_clear = np.abs(bias) < LEAST_MASK
    if not is_clear.any():
        return entry
    others = TensorStatistics(*(array[is_clear] for array in entry)).pooled()
    is_drowned = ~is_clear & (np.abs(bias) > _DROWNING * others.width)
    return TensorStatistics.of(*(np.where(is_drowned, other, own) for other, own in zip(others, entry, strict=True)))


def _split(graph: Graph, layer: WeightedLayer, scales: Array, stats: dict[Value, TensorStatistics]) -> None:
    y, bias = layer.node.result, _bias(layer)
    unshifted = _unshifted(stats[y], bias)
    even = unshifted.scaled(1 / scales)
    finest, is_mask = even.width * scales.min(), np.abs(bias).max() >= LEAST_MASK
    if finest * FEWEST_STEPS >= stats[y].width or finest <= (0 if is_mask else _DEAD * stats[y].width):
        return

    g = Builder(graph, after=layer.node)
    parameters = [layer.stored(layer.matrix / layer.by_output(scales)), np.zeros(bias.size)]
    inner = g.again(layer.input, *parameters[: len(layer.node.operands) - 1])
    scaled = inner if (scales == 1).all() else g.Mul(inner, scales)
    result = g.Add(scaled, bias) if bias.any() else scaled
    g.replace(y, result)
    graph.prune([layer.node])
    stats |= {inner: even, scaled: unshifted, result: stats.pop(y)}
