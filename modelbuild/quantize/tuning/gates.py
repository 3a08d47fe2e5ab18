"""Writing an activation as its input times a gate, so that equalisation can scale the channels on both sides of it.

No gain passes a HardSwish or a Swish, and their quiet channels may be left with a few levels. A gain does pass
`gate * x`, and a depthwise layer divides it out again on the way to the gate.
"""

from collections.abc import Callable, Iterable

import numpy as np

from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.quantize.narrowing import narrow_activations
from modelbuild.quantize.tensor_statistics import TensorStatistics

# The gate of each activation is a function of `slope * x + offset`.
_GATES: dict[str, tuple[float, float, Callable[[Builder, Value], Value]]] = {
    "HardSwish": (1 / 6, 1 / 2, lambda g, ramp: g.Clip(ramp, low=0.0, high=1.0)),
    "Swish": (1, 0, lambda g, ramp: g.Sigmoid(ramp)),
}


def add_gates(graph: Graph, stats: dict[Value, TensorStatistics], uint8: Iterable[Node]) -> dict[str, TensorStatistics]:
    """Rewrites the quantized activations of images, and returns the statistics that the new graph's follow from.

    An activation in float needs no gate, since a gain can end beside it.
    """
    activations = [node for node in uint8 if node.op_type in _GATES and node.result.rank == 4]
    stats = stats | narrow_activations(stats, activations)
    known = {value.label: entry for value, entry in stats.items()}
    for node in activations:
        (slope, offset, gate), g, (x,) = _GATES[node.op_type], Builder(graph, after=node), node.operands
        g.sources, channels, entry = node.sources, x.dims[1], known[x.label].scaled(np.array(slope))
        weight, bias = np.full((channels, 1, 1, 1), slope, np.float32), np.full(channels, offset, np.float32)
        ramp = g.Conv(x, weight, bias, group=channels)
        known[ramp.label] = entry.of(entry.low + offset, entry.high + offset, entry.mean + offset, entry.deviation)
        g.replace(node.result, g.Mul(gate(g, ramp), x))  # it is the second factor that keeps its gain
        graph.prune([node])
    return known
