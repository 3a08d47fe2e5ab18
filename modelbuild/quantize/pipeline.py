"""The passes that take a fused graph to a QDQ graph, in their order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from modelbuild.graph import Graph, Node
from modelbuild.lowering.quantization_config import QuantizationConfig
from modelbuild.quantize import fallback, placement
from modelbuild.quantize.equalisation import equalise
from modelbuild.quantize.narrowing import narrow
from modelbuild.quantize.qdq import QdqBuilder
from modelbuild.quantize.range_propagation import propagate_ranges
from modelbuild.quantize.tensor_statistics import StatisticsByName


@dataclass(frozen=True)
class Quantizer:
    """For one target. Both passes change the graph that they are given."""

    config: QuantizationConfig
    lower: Callable[[Graph], Graph]
    float_layers: Sequence[str] = ()

    def equalise(self, graph: Graph, known: StatisticsByName) -> StatisticsByName:
        """Equalises, and returns new statistics. It precedes lowering, which hides channels in slices and blocks."""
        stats = propagate_ranges(graph, known)
        fallback.split_off_scales(graph, stats, self.config)
        coarse, _ = fallback.float_nodes(graph, stats, self.config)
        uint8 = placement.uint8_nodes(graph, self.config, placement.named_nodes(graph, self.float_layers) | coarse)
        gains = equalise(graph, stats, self.config, uint8)
        graph.metadata.gains = {value.label: gain.tolist() for value, gain in gains.items() if not value.is_anonymous}
        return {value.label: entry for value, entry in stats.items()}

    def quantize(self, graph: Graph, known: StatisticsByName, *, strict: bool) -> tuple[Graph, list[Node]]:
        """Returns the QDQ graph, and the nodes left in float for want of a range.

        Such a node raises `Unbounded` instead if the call is `strict`, or the target has no float kernel for it. One
        that uint8 would get wrong, and that has no float kernel, raises `Unresolvable`.
        """
        measurable = {value.label for node in graph for value in node.results}
        graph = self.lower(graph)
        derived = propagate_ranges(graph, known, measurable)
        stats = narrow(derived)
        coarse, faults = fallback.float_nodes(graph, stats, self.config)
        if faults:
            raise fallback.Unresolvable(faults)
        if coarse:  # the ranges of their results were clipped for a rounding that does not happen
            stats = narrow(derived, coarse)
        chosen = placement.named_nodes(graph, self.float_layers) | coarse
        wanted = placement.uint8_nodes(graph, self.config, chosen)
        uint8 = wanted if strict else placement.uint8_nodes(graph, self.config, chosen | placement.unbounded(stats))
        left_in_float = [node for node in graph if node in wanted and node not in uint8]
        return QdqBuilder(graph, self.config, uint8, stats).build(), left_in_float
