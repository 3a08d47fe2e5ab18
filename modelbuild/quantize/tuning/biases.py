"""Bias correction by measurement: each layer's results get the mean that they have in float.

It removes what statistics cannot predict. A plain background, for one, is rounded the same way at every position.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from modelbuild.base import progress
from modelbuild.base.arrays import Array, Arrays
from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.quantize.exact import average, surplus_axes
from modelbuild.quantize.fingerprints import fingerprints
from modelbuild.quantize.layers import WeightedLayer
from modelbuild.quantize.pipeline import Lowered
from modelbuild.quantize.running import Runner, part_of
from modelbuild.quantize.tuning.outcome import MOST_BIAS_STEPS

_LEAST_SHARE = 1 / 4  # of a channel's values that are taken to be in range, since a few would give a wild correction


def measure_biases(lowered: Lowered, qdq: Graph, samples: Sequence[Arrays]) -> dict[str, list[int]]:
    """Returns the steps to add to each bias of `qdq`, which was made from `lowered`.

    Only the values within a result's range count, as the others give the same after it. Each correction changes what
    the later layers see, so all samples go through one layer before the next.
    """
    layers, scales = {}, {}  # by the result in float
    for layer, twin in zip(_layers(qdq), _layers(lowered.graph), strict=True):
        if layer.bias and layer.bias.quant_params:
            layers[twin.node.result], scales[twin.node.result] = layer, layer.bias.quant_params.scale
    runner = Runner(lowered.graph, [*lowered.graph.feeds, *layers])
    wanted: dict[Value, list[Array]] = {value: [] for value in layers}
    tensors: list[Arrays] = [{} for _ in samples]
    for sample, live in zip(samples, tensors, strict=True):
        for value, tensor in runner.run(sample):
            if value in layers:
                wanted[value].append(_means(layers[value], tensor, *lowered.stats[value].span))
            elif value.producer is None:  # which includes the state
                live[value.label] = tensor

    digests, pending, biases = fingerprints(qdq), list(iter(qdq)), {}
    for value, layer in progress.track(layers.items(), "correcting biases", "layers"):
        result, step, end = layer.node.result, scales[value], pending.index(layer.node) + 1
        _advance(tensors, pending[:end], pending[end:])
        del pending[:end]
        got = [_means(layer, live[result.label], *lowered.stats[value].span) for live in tensors]
        (right, _), (ours, inside) = (average(np.stack(means), (0,))[0] for means in (wanted[value], got))
        shift = np.nan_to_num((right - ours) / np.maximum(inside, _LEAST_SHARE))
        steps = np.rint(shift / step).clip(-MOST_BIAS_STEPS, MOST_BIAS_STEPS)
        biases[digests[result]] = steps.astype(int).tolist()
        for live in tensors:
            live[result.label] += (steps * step).reshape(layer.output_channels)
    return biases


def correct_biases(qdq: Graph, biases: Mapping[str, Sequence[int]]) -> bool:
    """Adds steps to the bias of each layer that computes just what it did when measured. Tells whether all still do."""
    digests, applied = fingerprints(qdq) if biases else {}, set()
    for layer in _layers(qdq) if biases else ():
        digest, bias = digests[layer.node.result], layer.bias
        if bias and (params := bias.quant_params) and len(steps := biases.get(digest, ())) == bias.size:
            corrected = params.dequantize(params.quantize(bias.array) + np.array(steps, np.int32))
            layer.node.replace_input_with(2, Builder.constant(corrected, quant_params=params))
            applied.add(digest)
    return len(applied) == len(biases)


def _layers(graph: Graph) -> list[WeightedLayer]:
    return list(filter(None, map(WeightedLayer.of, graph)))


def _means(layer: WeightedLayer, result: Array, low: float, high: float) -> Array:
    """Returns each channel's mean within a range, and the share of its values that lie inside that."""
    clipped, axes = result.clip(min(low, 0), max(high, 0)), surplus_axes(result.shape, layer.output_channels)
    return np.stack([average(array, axes).ravel() for array in (clipped, clipped == result)])


def _advance(tensors: Sequence[Arrays], nodes: Sequence[Node], later: Sequence[Node]) -> None:
    """Runs some nodes on each sample's tensors, and keeps those that the later nodes read."""
    made: dict[Value, None] = dict.fromkeys(value for node in nodes for value in node.results)
    read = {value: None for node in nodes for value in node.operands if not (value.is_constant or value in made)}
    needed = {value.label for node in later for value in node.operands} | {nodes[-1].result.label}
    runner = Runner(part_of(nodes, list(read), [value for value in made if value.label in needed]))
    for live in tensors:
        live.update({value.label: tensor for value, tensor in runner.run(live)})
        for name in live.keys() - needed:
            del live[name]
