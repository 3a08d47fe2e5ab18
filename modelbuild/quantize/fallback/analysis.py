"""What every search for a float fallback knows of the graph, and what it reports."""

from collections.abc import Callable
from typing import NamedTuple

from modelbuild.graph import Graph, Node, Value
from modelbuild.lowering.quantization_config import WEIGHTED, QuantizationConfig
from modelbuild.quantize.tensor_statistics import StatisticsByValue, TensorStatistics


class Fallback(NamedTuple):
    """A node that should run in float."""

    node: Node
    reason: str
    is_required: bool = False  # in uint8 it would be wrong, and not merely coarse
    spreads: bool = False  # the nodes that compute its operands should follow it into float


class Analysis:
    """The ranges of a graph's tensors, and where each tensor lies among the layers."""

    def __init__(self, graph: Graph, stats: StatisticsByValue, config: QuantizationConfig) -> None:
        self.config = config
        self.nodes = [node for node in graph if node.op_type != "FakeQuantize"]
        self._graph, self._stats = graph, stats
        self.learned: set[Value] = set()  # floats that a layer has a part in, so that they are inexact already
        for node in graph:
            if node.op_type in WEIGHTED | {"FakeQuantize"} or not self.learned.isdisjoint(node.operands):
                self.learned.update(value for value in node.results if value.is_float)

    def span(self, value: Value) -> tuple[float, float]:
        return self._stats_of(value).span

    def has_range(self, value: Value) -> bool:
        return value.is_constant or self._stats[value].is_bounded

    def width(self, value: Value) -> float:
        """Returns the width of the range that a quantized tensor would have, which includes zero."""
        return self._stats_of(value).width

    def step(self, value: Value) -> float:
        """Returns the distance between a tensor's neighbouring values, were it quantized."""
        return self.width(value) / self.config.steps

    def reaching_outputs(self, passes: Callable[[Node], bool]) -> set[Value]:
        """Returns the outputs, and the tensors that reach one through nodes for which `passes` holds."""
        reaching = set(self._graph.fetches)
        for node in reversed(self.nodes):
            if passes(node) and not reaching.isdisjoint(node.results):
                reaching.update(node.operands)
        return reaching

    def _stats_of(self, value: Value) -> TensorStatistics:
        if value.is_constant:
            return TensorStatistics.of(value.array.min(initial=0), value.array.max(initial=0))
        return self._stats[value]


def touching(value: Value) -> list[Node]:
    """Returns the nodes that would round a tensor: its producer, and its consumers other than layers."""
    consumers = [node for node in value.consumers if node.op_type not in WEIGHTED]
    return consumers if value.producer is None else [value.producer, *consumers]


def is_quantized_by_the_source(node: Node) -> bool:
    consumers = [consumer for value in node.results for consumer in value.consumers]
    is_rounded = bool(consumers) and all(consumer.op_type == "FakeQuantize" for consumer in consumers)
    return node.op_type == "FakeQuantize" or is_rounded
