"""The passes that take a fused graph to a QDQ graph, in their order."""

import math
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.frozen import frozen
from modelbuild.graph import Graph, Node, Value
from modelbuild.graph.shapes import at_batch, inverse, permuted
from modelbuild.lowering.quantization_config import QuantizationConfig
from modelbuild.quantize import fallback, placement
from modelbuild.quantize.equalisation import equalise, smooth
from modelbuild.quantize.fallback import transformers
from modelbuild.quantize.narrowing import narrow, narrow_activations
from modelbuild.quantize.qdq import QdqBuilder
from modelbuild.quantize.range_propagation import propagate_ranges
from modelbuild.quantize.tensor_statistics import StatisticsByName, StatisticsByValue
from modelbuild.quantize.tied import tie_tables
from modelbuild.quantize.tracing import compacted
from modelbuild.quantize.tuning.gates import add_gates
from modelbuild.quantize.tuning.outcome import UNTUNED, Tuning
from modelbuild.quantize.tuning.ranges import with_shares
from modelbuild.quantize.tuning.rounding import feedback_by_node


@frozen
class Lowered:
    """A float graph in the target's operators, which can be quantized any number of times."""

    graph: Graph
    config: QuantizationConfig
    uint8: Set[Node]  # the nodes to quantize
    stats: StatisticsByValue
    left_in_float: Sequence[Node]  # for want of a range
    measurable: Set[str]  # the tensors that were there before lowering

    def qdq(self, tuning: Tuning = UNTUNED, builder: type[QdqBuilder] = QdqBuilder) -> Graph:
        """Returns the QDQ graph, before `correct_biases`. A quantized tensor with no range raises `Unbounded`."""
        stats, feedback = with_shares(self.stats, tuning.ranges), feedback_by_node(self.graph, tuning.feedback)
        qdq = builder(self.graph, self.config, self.uint8, stats, feedback).build()
        return tie_tables(qdq) if self.config.ties_tables else qdq


@dataclass
class Quantizer:
    """For one target. Both passes change the graph that they are given."""

    config: QuantizationConfig
    lower: Callable[[Graph], Graph]
    float_layers: Sequence[str] = ()
    extra_operators: bool = False  # whether equalisation adds every operator that makes it more accurate
    expected_noise: float = math.inf  # relative to the outputs' power, as `equalise` estimates it

    def equalise(self, graph: Graph, known: StatisticsByName, samples: int) -> StatisticsByName:
        """Equalises, and returns new statistics. `known` was measured on so many `samples`.

        It precedes lowering, which hides channels in slices and blocks.
        """
        stats = propagate_ranges(graph, known)
        if self.extra_operators:
            quantized = placement.uint8_nodes(graph, self.config, placement.named_nodes(graph, self.float_layers))
            stats = propagate_ranges(graph, add_gates(graph, stats, [node for node in graph if node in quantized]))
        if self.config.fineness > 1 or self.config.float_type == "float16":
            fallback.shrink_masks(graph, stats)
        fallback.split_off_scales(graph, stats, self.config)
        coarse, _ = fallback.float_nodes(graph, stats, self.config)
        transformer = transformers.transformer_nodes(graph) if self.config.can_mix else set()
        floats = transformers.between_layers(transformer, self.config)
        chosen = placement.named_nodes(graph, self.float_layers) | coarse | floats
        uint8 = placement.uint8_nodes(graph, self.config, chosen)
        stats |= narrow_activations(stats, (node for node in graph if node not in chosen))
        gains: dict[Value, Array] = {}
        if not (transformer and uint8 <= transformer):
            gains, self.expected_noise = equalise(
                graph, stats, self.config, uint8, transformer, at_any_cost=self.extra_operators
            )
        gains |= smooth(graph, stats, self.config, uint8, floats, samples) if floats else {}
        graph.metadata.gains = {
            v.label: _as_in_source(gain, v).tolist() for v, gain in gains.items() if not v.is_anonymous
        }
        return {value.label: entry for value, entry in stats.items()}

    def lowered(self, graph: Graph, known: StatisticsByName, *, strict: bool) -> Lowered:
        """Lowers the graph, and chooses the nodes to quantize.

        A node that lacks a range is left in float, unless the call is `strict` or the target has no float kernel for
        it. One that uint8 would get wrong, and that has no float kernel, raises `Unresolvable`.
        """
        measurable = {value.label for node in graph for value in node.results}
        floats = transformers.between_layers(transformers.transformer_nodes(graph), self.config)
        float_names = {value.label for node in floats for value in node.results}
        graph = self.lower(graph)
        derived = propagate_ranges(graph, known, measurable)
        stats = narrow(derived)
        coarse, faults = fallback.float_nodes(graph, stats, self.config)
        if faults:
            raise fallback.Unresolvable(faults)
        if coarse:  # the ranges of their results were clipped for a rounding that does not happen
            stats = narrow(derived, coarse)
        chosen = placement.named_nodes(graph, self.float_layers) | coarse
        chosen |= transformers.after_lowering(graph, float_names, measurable)
        wanted = placement.uint8_nodes(graph, self.config, chosen)
        uint8 = wanted if strict else placement.uint8_nodes(graph, self.config, chosen | placement.unbounded(stats))
        if self.config.float_type == "float16" and (faults := list(fallback.beyond_float16(graph, derived, uint8))):
            raise fallback.Unresolvable(faults)
        left_in_float = [node for node in graph if node in wanted and node not in uint8]
        return Lowered(
            graph, self.config, uint8, stats, left_in_float, measurable | {value.label for value in graph.feeds}
        )


def _as_in_source(gain: Array, value: Value) -> Array:
    """Lays a tensor's gains out to broadcast against the source's tensor of the same name."""
    dims, perm = value.origin
    moved = at_batch(permuted(dims, perm), 1)
    if moved != at_batch(value.dims, 1):
        gain = compacted(np.broadcast_to(gain, at_batch(value.dims, 1)).reshape(moved), len(moved))
    return gain.transpose(inverse(perm))
