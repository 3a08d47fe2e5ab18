"""Outputs whose parts have unlike scales, such as boxes in pixels beside scores below 1."""

from collections.abc import Iterator, Mapping

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.graph import Node, Value
from modelbuild.lowering.per_tensor import FEWEST_STEPS
from modelbuild.lowering.quantization_config import AVERAGING, REARRANGING, SELECTING, WEIGHTED
from modelbuild.quantize.elementwise import variables
from modelbuild.quantize.fallback.analysis import Analysis, Fallback, touching

_REASON = "one part of its tensor has a range of {:.3g} beside a whole of {:.3g}, and one scale would erase it"
_SMALL_SCORE = 1 / 4
_CUTS = frozenset({"Slice", "Split", "Gather"})
_KEEP_SCALES = REARRANGING | SELECTING | AVERAGING | {"Concat", "Relu", "Clip", "LeakyRelu", "Abs", "Neg"}
_SHIFTS = frozenset({"Add", "Sub", "Min", "Max"})


def find(analysis: Analysis) -> Iterator[Fallback]:
    """Finds the parts by how a tensor is built. Few samples would make any classifier's scores look unlike."""
    apart = analysis.reaching_outputs(_keeps_parts_apart)
    finest: dict[Value, float] = {}  # the width of a tensor's narrowest part
    cut: set[Value] = set()  # these may have lost that part
    for node in analysis.nodes:
        if node.op_type == "Concat" and node.result in apart:
            yield from _small_scores(node, analysis)
        results = [value for value in node.results if value.is_float and value in apart and analysis.has_range(value)]
        if not results or not (part := _finest_part(node, analysis, finest)):
            continue
        finest |= dict.fromkeys(results, part)
        if node.op_type in _CUTS or not cut.isdisjoint(node.operands):
            cut.update(results)
        for value in results:
            whole = analysis.width(value)
            if part * FEWEST_STEPS * analysis.config.fineness < whole:
                is_lost = part < 2 * analysis.step(value) and value not in cut
                on_the_way = [each for each in touching(value) if not apart.isdisjoint(each.results)]
                yield from (Fallback(each, _REASON.format(part, whole), is_lost) for each in on_the_way)


def _small_scores(concat: Node, analysis: Analysis) -> Iterator[Fallback]:
    """Finds the joined probabilities that stay small. A uint8 kernel may have steps of 1/255 whatever the range."""
    small = _SMALL_SCORE / analysis.config.fineness
    for part in concat.operands:
        while move := part.made_by("Reshape", "Transpose"):
            part = move.operands[0]
        if (scores := part.made_by("Sigmoid", "Softmax")) and analysis.width(part) < small:
            yield Fallback(scores, "the scores are all small")


def _keeps_parts_apart(node: Node) -> bool:
    return node.op_type not in WEIGHTED and not (node.op_type in _SHIFTS and len(variables(node)) > 1)


def _finest_part(node: Node, analysis: Analysis, finest: Mapping[Value, float]) -> float | None:
    """Returns the width of the result's narrowest part, where that follows from the operands."""

    def part_of(value: Value) -> float:
        return finest.get(value) or analysis.width(value)

    x, *constants = sorted(node.operands, key=lambda value: value.is_constant)
    if node.op_type == "Concat":
        return min(filter(None, map(part_of, node.operands)), default=None)
    if x.is_constant or not x.is_float:
        return None
    if node.op_type in _KEEP_SCALES:
        return finest.get(x)
    if node.op_type in _SHIFTS:
        return max(map(part_of, variables(node)))
    if len(variables(node)) > 1 or not constants or not constants[0].is_constant:
        return None
    factors = np.abs(constants[0].array.astype(np.float64))
    if node.op_type in ("Mul", "BatchNormalization"):
        return part_of(x) * _least_factor(factors)
    is_quotient = node.op_type == "Div" and x is node.operands[0] and factors.all()
    return part_of(x) * _least_factor(1 / factors) if is_quotient else None


def _least_factor(factors: Array) -> float:
    """Returns the least that any index along any axis is scaled by. A part that is scaled by 0 is exact."""
    others = [tuple(other for other in range(factors.ndim) if other != axis) for axis in range(factors.ndim)]
    peaks = np.concatenate([factors.max(axes).ravel() for axes in others or [()]])
    return float(peaks[peaks > 0].min(initial=peaks.max()))
