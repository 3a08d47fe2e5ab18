"""What a graph shows of the inputs that it expects."""

from collections.abc import Iterator

import numpy as np

from modelbuild.check.near_ties import MOVERS
from modelbuild.check.random_inputs import Around, Between, Distribution, Integers
from modelbuild.check.references.core import GraphReference
from modelbuild.graph import Graph, Node, Value
from modelbuild.graph.shapes import at_batch
from modelbuild.lowering.per_tensor import PerTensorParams

_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_AFFINE = (MOVERS - {"Gather"}) | {"Add", "Sub", "Mul", "Div", "Pad", "AveragePool", "Resize", "SpaceToDepth"}
_AFFINE |= {"Conv", "ConvTranspose", "Gemm", "MatMul", "BatchNormalization"}
_BYTE = 255
_MOST_PROBED_WEIGHTS = 2**22  # of one layer, which the probe would copy
_MOST_LANDMARKS = 16
_LARGEST_DEVIATION = 1024  # float16 holds every number that is drawn with it
_UNIT = 4  # a scale within this factor of 1 needs no inputs of its own


def certain(value: Value) -> Distribution | None:
    """Returns the distribution of an input whose type or consumers leave no doubt of its range."""
    consumers = list(_final_consumers(value))
    if counts := [count for node in consumers if (count := _index_count(node))]:
        return _with_landmarks(min(counts) - 1, consumers)
    if not value.is_float and (ends := [end for node in consumers if (end := _last_position(node)) is not None]):
        return Integers(0, min(ends))
    if value.element.kind == "b":
        return Integers(0, 1)
    if value.element.itemsize == 1:
        return Integers(int(np.iinfo(value.element).min), int(np.iinfo(value.element).max))
    if quant_params := next((node.attrs for node in consumers if node.op_type == "FakeQuantize"), None):
        params = PerTensorParams(**quant_params)
        return Between(params.low, params.high, clipped=True)
    return None


def holds_integers(value: Value) -> bool:
    # A float input that is only ever tested for equality holds labels or flags.
    return not value.is_float or {node.op_type for node in _final_consumers(value)} == {"Equal"}


def likely_integers(value: Value) -> Integers:
    """Guesses an integer input's range: a mask's, or one that reaches every number that it is compared with."""
    consumers = list(_final_consumers(value))
    if any(map(_reads_a_mask, consumers)):
        return Integers(0, 1)
    thresholds = _thresholds(consumers)
    high = max(thresholds) + 1 if thresholds and max(thresholds) > 1 else 2 * _BYTE
    return _with_landmarks(min(high, np.iinfo(np.int16).max), consumers)


def from_first_layers(graph: Graph, value: Value) -> Around | None:
    """Finds the inputs that the first affine layers turn into about mean 0 and variance 1, as training has them do.

    Returns None if ordinary numbers will do, or if the layers show nothing.
    """
    end = value
    while (node := end.sole_consumer) is not None and _can_be_probed(node):
        end = node.result
    if end is value or end.is_graph_output():
        return None
    layers, dims = GraphReference(graph, [end.label]), at_batch(value.dims, 1)
    zeros = {other.label: np.zeros(at_batch(other.dims, 1), other.element) for other in graph.feeds}
    probes = np.zeros(dims), np.ones(dims), np.random.default_rng(0).standard_normal(dims)
    bias, ones, noise = (layers.run(zeros | {value.label: probe})[end.label].astype(np.float64) for probe in probes)
    with np.errstate(all="ignore"):
        slope, deviation = ones - bias, 1 / np.sqrt(np.square(noise - bias).mean())
        mean = -(slope * bias).sum() / np.square(slope).sum()
        subtracts_a_mean = np.square(bias + mean * slope).sum() < np.square(bias).sum() / 10
    if not 0 < deviation < np.inf:
        return None
    deviation = min(deviation, _LARGEST_DEVIATION)
    bound = _LARGEST_DEVIATION if subtracts_a_mean else 2 * deviation
    mean = np.clip(np.nan_to_num(mean), -bound, bound)
    if 1 / _UNIT < deviation < _UNIT and abs(mean) < _UNIT:
        return None
    return Around(*(float(f"{number:.2g}") for number in (mean, deviation)))  # rounded, since CPUs differ


def _can_be_probed(node: Node) -> bool:
    is_reciprocal = node.op_type == "Div" and not node.operands[1].is_constant
    has_one_variable = sum(not operand.is_constant for operand in node.operands) == len(node.results) == 1
    is_small = sum(operand.size for operand in node.operands if operand.is_constant) <= _MOST_PROBED_WEIGHTS
    return node.op_type in _AFFINE and is_small and node.result.is_float and has_one_variable and not is_reciprocal


def _reads_a_mask(node: Node) -> bool:
    # A mask is subtracted from 1, multiplies another tensor, or is counted.
    if node.op_type == "Sub":
        return 1 in (operand.scalar for operand in node.operands)
    multiplies = node.op_type == "Mul" and not any(operand.is_constant for operand in node.operands)
    return multiplies or node.op_type in ("CumSum", "ReduceSum")


def _thresholds(consumers: list[Node]) -> list[int]:
    constants = [v.array for node in consumers if node.op_type in _COMPARISONS for v in node.operands if v.is_constant]
    return sorted({int(n) for array in constants for n in (array.min(), array.max()) if 0 <= n < 2**15})


def _with_landmarks(high: int, consumers: list[Node]) -> Integers:
    return Integers(0, high, tuple(number for number in _thresholds(consumers) if number < high)[:_MOST_LANDMARKS])


def _index_count(node: Node) -> int | None:
    """Returns how many indices a node tells apart, if it reads indices."""
    if node.op_type == "Gather":
        return int(node.operands[0].dims[node.attrs["axis"]])
    return node.attrs["depth"] if node.op_type == "OneHot" else None


def _last_position(node: Node) -> int | None:
    """Returns the largest integer that a node can take, if it reads positions to write at or sequences' lengths."""
    if node.op_type in ("LSTM", "GRU") and not node.operands[-1].is_float:
        return node.operands[0].dims[0]
    if node.op_type == "ScatterElements" and node.result.is_float:
        return int(node.result.dims[node.attrs["axis"]]) - 1
    offsets = [value.array for value in node.operands if value.is_constant]
    if node.op_type != "Add" or not offsets:
        return None
    following = list(_final_consumers(node.result))
    if any(each.op_type == "Where" and each.operands[2] in node.operands for each in following):
        return max(int(offsets[0].min()) - 1, 0)  # an axis' size is added to the indices that are negative
    ends = [_last_position(each) for each in following if each.op_type == "ScatterElements"]
    return min((max(end - int(offsets[0].max()), 0) for end in ends if end is not None), default=None)


def _final_consumers(start: Value) -> Iterator[Node]:
    """Yields the nodes that compute with a value's elements, after any that only move them."""
    pending, seen = [start], {start}
    while pending:
        value = pending.pop()
        for node in value.consumers:
            if node.op_type not in MOVERS or (node.op_type == "Gather" and node.operands[1] is value):
                yield node
            else:
                pending += [result for result in node.results if result not in seen]
                seen.update(node.results)
