"""Last layers whose channels have unlike scales, as when a product with the image's size was fused into one."""

import numpy as np

from modelbuild.graph import Builder, Graph, Value
from modelbuild.quantize import tracing
from modelbuild.quantize.exact import steadied, total
from modelbuild.quantize.fallback.analysis import FEWEST_STEPS, Analysis
from modelbuild.quantize.layers import Layer
from modelbuild.quantize.profile import Profile

_DEAD = 2.0**-20  # of the loudest channel


def split_off_scales(graph: Graph, profiles: dict[Value, Profile]) -> None:
    """Moves each such layer's scales and bias into a Mul and an Add after it, which then fall back to float."""
    analysis = Analysis(graph, profiles)
    outputs = analysis.reaching_outputs(tracing.is_traceable)
    for node in analysis.nodes:
        layer = Layer.of(node) if node.result in outputs else None
        if layer and layer.weight.grid is None and all(map(analysis.has_range, (layer.input, node.result))):
            _split(graph, layer, profiles)


def _split(graph: Graph, layer: Layer, profiles: dict[Value, Profile]) -> None:
    y, channels = layer.node.result, layer.output_channels
    variance = layer.seen(profiles[layer.input]).variance
    sizes = np.sqrt(total(np.square(layer.matrix, dtype=np.float64) * variance, (3, 2))).reshape(channels)
    if profiles[y].dims != channels or not 0 < sizes.max() < np.inf:
        return
    scales = np.where(sizes > _DEAD * sizes.max(), steadied(sizes / sizes.max()), 1)
    bias = np.zeros(channels) if layer.bias is None else layer.bias.array.reshape(channels)
    low, high, mean, deviation = profiles[y]
    unshifted = Profile.of(low - bias, high - bias, mean - bias, deviation)
    even = unshifted.scaled(1 / scales)
    if not _DEAD * profiles[y].width < even.width * scales.min() * FEWEST_STEPS < profiles[y].width:
        return

    g = Builder(graph, after=layer.node)
    parameters = [layer.stored(layer.matrix / layer.by_output(scales)), np.zeros(bias.size)]
    inner = g.again(layer.input, *parameters[: len(layer.node.operands) - 1])
    scaled = g.Mul(inner, scales)
    result = g.Add(scaled, bias) if bias.any() else scaled
    g.replace(y, result)
    graph.prune([layer.node])
    profiles |= {inner: even, scaled: unshifted, result: profiles.pop(y)}
