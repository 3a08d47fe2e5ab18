"""How much noise in each channel harms the model's outputs, worked out from the outputs back.

A channel's sensitivity is the outputs' squared error, relative to their power, that noise of variance 1 in all of its
elements would cause. Channels are taken to be independent, so it passes through a layer by the squared weights.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.op_table import OpTable
from modelbuild.graph import Graph, Node, Value
from modelbuild.graph.shapes import with_rank
from modelbuild.lowering.quantization_config import AVERAGING, SELECTING
from modelbuild.quantize import tracing
from modelbuild.quantize.elementwise import is_elementwise, variables
from modelbuild.quantize.exact import average, ratio, surplus_axes, total, totals_by
from modelbuild.quantize.layers import WeightedLayer
from modelbuild.quantize.tensor_statistics import StatisticsByValue

_LEAST_ACTIVITY = 0.02  # a unit that was off on all the samples may be on for other inputs

_RULES: OpTable[str, Callable[[Node, Value, Array, StatisticsByValue], Array]] = OpTable()


def sensitivities(graph: Graph, stats: StatisticsByValue) -> dict[Value, Array]:
    """Returns each tensor's sensitivity, as an array in the shape of its statistics."""
    harm = {value: np.zeros(entry.dims) for value, entry in stats.items()}
    for value in graph.fetches:
        if value.is_float:
            harm[value] += ratio(np.ones(1), total(stats[value].power)).item()
    for node in reversed(list(iter(graph))):
        for operand, share in _backward(node, harm, stats):
            harm[operand] += shared_out(share, harm[operand].shape)
    return harm


def shared_out(amounts: Array, dims: Shape) -> Array:
    """Returns the same total in another shape: entries are added up, or split evenly."""
    rank = max(amounts.ndim, len(dims))
    amounts, raised = amounts.reshape(with_rank(amounts.shape, rank)), with_rank(dims, rank)
    summed = total(amounts, surplus_axes(amounts.shape, raised))
    return np.broadcast_to(summed / (math.prod(dims) // summed.size), raised).reshape(dims)


def _backward(node: Node, harm: Mapping[Value, Array], stats: StatisticsByValue) -> list[tuple[Value, Array]]:
    operands = [value for value in variables(node) if value.is_float]
    if not all(value.is_float for value in node.results):  # a decision, such as ArgMax, counts as an output
        return [(value, ratio(np.ones(1), average(stats[value].power))) for value in operands]
    if operands and tracing.is_traceable(node):
        return _moved_back(node, harm, stats)
    if layer := WeightedLayer.of(node):
        outputs = layer.by_output(shared_out(harm[node.result], layer.output_channels))
        coverage = layer.coverage()
        (shares,) = layer.in_blocks(lambda matrix, harms: [total(np.square(matrix) * coverage, (3,)) * harms], outputs)
        return [(layer.input, total(shares, (1,)).reshape(layer.input_channels))]
    if rule := _RULES.get(node.op_type, _by_slope if is_elementwise(node) and len(operands) == 1 else None):
        return [(value, rule(node, value, harm[node.result], stats)) for value in operands]
    # With nothing better to go by, the ratio of noise to signal is the same before the node as after it.
    after = math.fsum(total(harm[value] * stats[value].variance).item() for value in node.results)
    return [(value, ratio(np.full(1, after), average(stats[value].variance))) for value in operands]


def _moved_back(node: Node, harm: Mapping[Value, Array], stats: StatisticsByValue) -> list[tuple[Value, Array]]:
    parts = tracing.moved_operands(node)
    shapes = [(1,) * part.rank if part.is_constant else stats[part].dims for part in parts]
    ends = np.cumsum([tracing.PADDING + 1, *map(math.prod, shapes)])
    amounts = np.zeros(ends[-1])
    for labels, result in zip(tracing.trace(node, shapes), node.results, strict=True):
        amounts += totals_by(labels, shared_out(harm[result], labels.shape), len(amounts))
    pieces = zip(parts, np.split(amounts, ends)[1:], shapes, strict=False)
    return [(part, piece.reshape(dims)) for part, piece, dims in pieces if not part.is_constant]


@_RULES.register("Add", "Sub", "Min", "Max", *SELECTING, *AVERAGING)
def _unchanged(node: Node, operand: Value, harm: Array, stats: StatisticsByValue) -> Array:
    return harm


@_RULES.register("Mul")
def _by_other_factor(node: Node, operand: Value, harm: Array, stats: StatisticsByValue) -> Array:
    other = node.operands[node.operands[0] is operand]
    if other.is_constant:
        return _times(harm, np.square(tracing.compacted(other.array, other.rank), dtype=np.float64))
    return _times(harm, stats[other].power)


@_RULES.register("InstanceNormalization")
def _by_slope(node: Node, operand: Value, harm: Array, stats: StatisticsByValue) -> Array:
    slopes = ratio(stats[node.result].variance, stats[operand].variance)
    return _times(harm, np.maximum(slopes, _LEAST_ACTIVITY) if node.op_type in ("Relu", "Clip") else slopes)


def _times(harm: Array, factors: Array) -> Array:
    return np.asarray(shared_out(harm, np.broadcast_shapes(harm.shape, factors.shape)) * factors)
