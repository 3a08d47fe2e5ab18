"""Replacing the huge numbers in attention masks with moderate ones, which 16 bits can hold beside the scores."""

import math
from collections.abc import Set

import numpy as np

from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.lowering.quantization_config import REARRANGING
from modelbuild.quantize.elementwise import variables
from modelbuild.quantize.fallback.masks import feeds_softmax
from modelbuild.quantize.range_propagation import RangePropagation
from modelbuild.quantize.tensor_statistics import StatisticsByValue, TensorStatistics

_HUGE = 9000.0  # models subtract 10,000 or more
_MARGIN = 24  # below the least score, which leaves a masked one under 1e-10 of any other's probability
_CARRIERS = REARRANGING | {"Add", "Sub", "Where", "Min", "Max", "Concat", "RepeatBatch"}


def shrink_masks(graph: Graph, stats: dict[Value, TensorStatistics]) -> None:
    """Changes constants and statistics in place. A Softmax gives the same results, unless a whole row is masked."""
    masked = _masked_values(graph, stats)
    makers = [node for node in graph if node.result in masked]
    scores = {value for node in makers for value in node.operands if value.is_float and not _is_huge(value, masked)}
    widths = [np.ptp(value.array) if value.is_constant else stats[value].width for value in scores]
    if not np.isfinite(widths).all():
        return
    size = math.ceil(2 * max(widths, default=0) + _MARGIN)
    for value in masked.intersection(graph.feeds):  # the app makes this mask, and quantizing it saturates
        stats[value] = TensorStatistics.between(-size, stats[value].span[1], value.rank)
    known = RangePropagation()
    for node in makers:
        for value in variables(node):
            if not value.is_float or (node.op_type == "Mul" and value not in masked):
                # A flag has its whole range, even if no sample sets it.
                is_negative = value.is_float and stats[value].mean.min() < 0
                stats[value] = TensorStatistics.between(-1 if is_negative else 0, 1, value.rank)
            known[value] = stats[value]
        for index, value in enumerate(node.operands):
            if value.is_constant and _is_huge(value, masked):
                node.replace_input_with(index, Builder.constant(value.array.clip(-size, size)))
        stats.update(zip(node.results, known.tight(node) or known.loose(node), strict=True))


def _masked_values(graph: Graph, stats: StatisticsByValue) -> set[Value]:
    """Returns the tensors that hold a mask's huge numbers, and lead only to a Softmax or to others like them."""
    huge = {value: None for value in graph.feeds if value.is_float and stats[value].span[0] <= -_HUGE}
    for node in graph:
        if len(node.results) == 1 and _carries(node, huge.keys(), stats):
            huge[node.result] = None
    masked: set[Value] = set()
    for value in reversed(huge):
        leads_on = all(node.result in masked for node in value.consumers)
        if (leads_on or feeds_softmax(value)) and not value.is_graph_output():
            masked.add(value)
    for value in huge:  # what is computed from a tensor that must stay huge does so too
        if value.producer and any(operand in huge and operand not in masked for operand in value.producer.operands):
            masked.discard(value)
    return masked


def _carries(node: Node, huge: Set[Value], stats: StatisticsByValue) -> bool:
    """Tells whether a node passes huge numbers on, in a way that does not depend on their size."""
    others = [value for value in node.operands if not _is_huge(value, huge)]
    if len(others) == len(node.operands):
        return False
    if node.op_type == "Mul":
        return len(others) == 1 and _is_flag(others[0], stats)
    if node.op_type == "Clip":
        return bool(min(-node.attrs["low"], node.attrs["high"]) >= _HUGE)
    return node.op_type in _CARRIERS and abs(node.attrs.get("value", 0)) < _HUGE


def _is_huge(value: Value, huge: Set[Value]) -> bool:
    if not (value.is_constant and value.is_float):
        return value in huge
    return bool(max(-value.array.min(initial=0), value.array.max(initial=0)) >= _HUGE)


def _is_flag(value: Value, stats: StatisticsByValue) -> bool:
    """Tells whether a tensor holds only 0 and 1, or 0 and -1. Its mean square then equals the size of its mean."""
    if value.is_constant:
        return bool(np.isin(value.array, (-1, 0, 1)).all())
    _, _, mean, deviation = (array.item() for array in stats[value].pooled())
    return math.isclose(mean * mean + deviation * deviation, abs(mean), rel_tol=0.02)
