"""Range analysis that also sees through layers with weights, at the cost of reading them."""

import math

import numpy as np

from modelbuild.graph import Graph, Node
from modelbuild.graph.intervals import Interval, Intervals

_WEIGHTED = frozenset({"Conv", "ConvTranspose", "Gemm", "BatchNormalization", "InstanceNormalization"})


def intervals_through_layers(graph: Graph) -> Intervals:
    """Bounds the values of a lowered graph, whose weights are all constants. Only `input_ranges` bounds an input."""
    declared = graph.metadata.input_ranges
    return _LayerIntervals(graph, {x: Interval(*declared[x.label]) for x in graph.feeds if x.label in declared})


class _LayerIntervals(Intervals):
    def before_overflow(self, node: Node) -> Interval:
        op, x = node.op_type, node.operands[0]
        if op == "Resize":
            return self[x]
        if op not in _WEIGHTED:
            return super().before_overflow(node)
        # No standardized value is larger than the root of the number of values.
        read = math.sqrt(abs(x.size)) if op == "InstanceNormalization" else self[x].magnitude
        if read < math.inf:
            weight = np.abs(node.operands[1].array)
            by_output = weight.swapaxes(0, 1) if op == "ConvTranspose" else weight
            gain = float(by_output.reshape(len(by_output), -1).sum(1, np.float64).max())
            read = read * gain + self[node.operands[2]].magnitude
        return Interval(-read, read)
