"""Settling which of the fallbacks a target carries out, and refusing the model where it cannot."""

from collections.abc import Sequence, Set

from modelbuild.base.errors import Fault
from modelbuild.graph import Graph, Node
from modelbuild.lowering.quantization_config import QuantizationConfig
from modelbuild.quantize.fallback import divisions, integers, joins, masks
from modelbuild.quantize.fallback.analysis import Analysis, Fallback, is_quantized_by_the_source
from modelbuild.quantize.layers import WeightedLayer
from modelbuild.quantize.tensor_statistics import StatisticsByValue


class Unresolvable(Exception):
    """Nodes would be wrong in uint8, and the target has no float kernel for them."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        self.faults = faults


def float_nodes(graph: Graph, stats: StatisticsByValue, config: QuantizationConfig) -> tuple[set[Node], list[Fault]]:
    """Returns the nodes that fall back to float, and a fault for each that must but cannot."""
    analysis = Analysis(graph, stats, config)
    found = [each for kind in (joins, masks, divisions, integers) for each in kind.find(analysis)]
    found = [each for each in found if not is_quantized_by_the_source(each.node)]
    taken = [each for each in found if _is_taken(each, config)]
    lacking = {each.node: each.reason for each in found if each.is_required and not _is_taken(each, config)}
    chosen, spreading = {each.node for each in taken}, {each.node for each in taken if each.spreads}
    for node in reversed(analysis.nodes):
        if _follows(node, analysis, chosen, spreading) and config.has_float_kernel(node):
            chosen.add(node)
            spreading.add(node)
    return chosen, [fault for node, reason in lacking.items() for fault in node.faults(reason)]


def _is_taken(fallback: Fallback, config: QuantizationConfig) -> bool:
    # A layer is where uint8 saves the time, so it falls back only if it must.
    return config.has_float_kernel(fallback.node) and (fallback.is_required or not WeightedLayer.of(fallback.node))


def _follows(node: Node, analysis: Analysis, chosen: Set[Node], spreading: Set[Node]) -> bool:
    """Tells whether a node follows its consumers into float: its result is exact, or only float nodes read it."""
    consumers = {consumer for value in node.results for consumer in value.consumers}
    producer = node.operands[0].producer
    is_activation = node.op_type in ("Relu", "Clip") and producer is not None and WeightedLayer.of(producer)
    if consumers.isdisjoint(spreading) or not node.result.is_float or WeightedLayer.of(node) or is_activation:
        return False
    return node.result not in analysis.learned or consumers <= chosen
