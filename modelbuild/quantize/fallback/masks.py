"""Masks: large or infinite numbers that are put among small ones, which a Softmax or a maximum then picks out."""

import math
from collections.abc import Iterator

from modelbuild.graph import Node, Value
from modelbuild.lowering.per_tensor import FEWEST_STEPS
from modelbuild.lowering.quantization_config import REARRANGING, WEIGHTED
from modelbuild.quantize.elementwise import variables
from modelbuild.quantize.fallback.analysis import Analysis, Fallback, touching
from modelbuild.quantize.tensor_statistics import NO_RANGE

_REASON = "the tensor holds a mask of {:.3g}, beside which one scale would erase the other values"
LEAST_MASK = 64  # one step is then a quarter, which moves a Softmax's results by up to 13%
_SUMS = frozenset({"Add", "Sub"})
_CHOICES = frozenset({"Where", "Min", "Max", "Concat", "Pad"})  # these may saturate, if no consumer can tell


def find(analysis: Analysis) -> Iterator[Fallback]:
    masked: set[Value] = set()
    for node in analysis.nodes:
        mask = _mask_of(node, analysis)
        if mask:
            yield Fallback(node, _REASON.format(mask), is_required=True)
        for value in node.operands if mask else ():
            if value.producer is not None and value.is_float and _is_mask(value, analysis):
                # 1 - 0.998 is no zero once it has been multiplied by -10000.
                yield Fallback(value.producer, _REASON.format(mask), spreads=True)
        inherits = node.op_type not in WEIGHTED and not masked.isdisjoint(node.operands)
        for value in node.results:
            width = analysis.width(value) if value.is_float else 0
            is_infinite = width >= NO_RANGE / 2 and analysis.has_range(value)
            if is_infinite or (width >= _least_mask(analysis) and (mask or inherits)):
                masked.add(value)
                yield from (Fallback(each, _REASON.format(width), is_infinite) for each in touching(value))


def _mask_of(node: Node, analysis: Analysis) -> float:
    """Returns the size of the mask that a node applies, or 0."""
    if node.op_type not in _SUMS | _CHOICES or not node.result.is_float:
        return 0
    if any(consumer.op_type in WEIGHTED for consumer in node.result.consumers):
        return 0  # the large numbers are data, such as pixels, since a layer computes with them
    masks = [value for value in node.operands if value.is_float and _is_mask(value, analysis)]
    masks = [value for value in masks if value.is_constant or node.op_type != "Concat"]
    size = max(map(analysis.width, masks), default=abs(node.attrs.get("value", 0)))
    if node.op_type in _CHOICES:
        size = min(size, analysis.width(node.result))
    signals = [analysis.width(value) for value in variables(node) if value.is_float and value not in masks]
    if size < _least_mask(analysis) or not signals:
        return 0
    return size if size > max(signals) * (1 if feeds_softmax(node.result) else FEWEST_STEPS) else 0


def _is_mask(value: Value, analysis: Analysis) -> bool:
    return (
        value not in analysis.learned and analysis.has_range(value) and analysis.width(value) >= _least_mask(analysis)
    )


def _least_mask(analysis: Analysis) -> int:
    return LEAST_MASK * math.isqrt(analysis.config.fineness)  # half of the further bits go to accuracy


def feeds_softmax(value: Value) -> bool:
    consumer = value.sole_consumer
    while consumer is not None and consumer.op_type in REARRANGING:
        consumer = consumer.result.sole_consumer
    return consumer is not None and consumer.op_type in ("Softmax", "LogSoftmax")
