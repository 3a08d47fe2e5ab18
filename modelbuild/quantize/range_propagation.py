"""Derives statistics for the tensors that nobody measured, from those of their operands."""

import itertools
import math
from collections.abc import Callable, Container
from typing import TypeAlias

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.op_table import OpTable
from modelbuild.graph import Graph, Node, Value
from modelbuild.graph.shapes import with_rank
from modelbuild.lowering.quantization_config import AVERAGING, SELECTING, WEIGHTED
from modelbuild.quantize import elementwise, tracing
from modelbuild.quantize.elementwise import Curve
from modelbuild.quantize.exact import along, steadied, total
from modelbuild.quantize.layers import WeightedLayer
from modelbuild.quantize.tensor_statistics import StatisticsByName, TensorStatistics

_MOST_ENTRIES = 2**16
_CUBIC_OVERSHOOT = 0.25  # of the range
_LAYER_DEVIATIONS = 12  # a layer's worst case never comes, and would waste most of the levels

_Rule: TypeAlias = Callable[..., TensorStatistics | None]
_TIGHT: OpTable[str, _Rule] = OpTable()
_LOOSE: OpTable[str, _Rule] = OpTable()


class RangePropagation:
    """Holds statistics by value, filled in from the inputs on."""

    def __init__(self) -> None:
        self._stats: dict[Value, TensorStatistics] = {}
        self._curves: dict[Value, Curve] = {}

    def __getitem__(self, value: Value) -> TensorStatistics:
        if value.is_constant:
            array = tracing.compacted(value.array, value.rank)
            return TensorStatistics.of(array, array, np.where(np.isfinite(array), array, 0))
        return self._stats[value]

    def __setitem__(self, value: Value, entry: TensorStatistics) -> None:
        self._stats[value] = entry

    def tight(self, node: Node) -> list[TensorStatistics] | None:
        """Returns statistics of the results that are about as good as a measurement, if there are such."""
        if tracing.is_traceable(node):
            return self._traced(node)
        entry = self._along_curve(node) if elementwise.is_elementwise(node) else self._by_rule(_TIGHT, node)
        return None if entry is None else [entry]

    def loose(self, node: Node) -> list[TensorStatistics]:
        """Returns statistics that hold the results, however wide they have to be."""
        entry = self._at_corners(node) if elementwise.is_elementwise(node) else self._by_rule(_LOOSE, node)
        return [TensorStatistics.unknown(value.rank) for value in node.results] if entry is None else [entry]

    def _by_rule(self, rules: OpTable[str, _Rule], node: Node) -> TensorStatistics | None:
        if node.op_type not in rules:
            return None
        with np.errstate(invalid="ignore", over="ignore"):
            return rules[node.op_type](node, self)

    def _traced(self, node: Node) -> list[TensorStatistics]:
        parts = [self[operand] for operand in tracing.moved_operands(node)]
        fill = float(node.attrs.get("value", 0))
        stats = []
        for result, labels in zip(node.results, tracing.trace(node, [part.dims for part in parts]), strict=True):
            arrays = zip(zip(*parts, strict=True), (fill, fill, fill, 0.0), strict=True)
            low, high, mean, deviation = (tracing.looked_up(labels, *array) for array in arrays)
            if "pads" in node.attrs:
                low, high = np.minimum(low, fill), np.maximum(high, fill)
            entry = TensorStatistics.of(low, high, mean, deviation)
            dims = tracing.outside_batch(entry.dims if labels.size <= _MOST_ENTRIES else along(1, entry.dims), result)
            stats.append(entry if dims == entry.dims else entry.pooled(dims))
        return stats

    def _along_curve(self, node: Node) -> TensorStatistics | None:
        """Bounds a function of one tensor, such as `x * clip(x + 3) / 6`, whose operands move together."""
        curves = {value: self._curve(value) for value in elementwise.variables(node)}
        points = {value: curve.points for value, curve in curves.items()}
        roots = {curve.root for curve in curves.values()}
        if len(roots) != 1 or not elementwise.is_small(node, list(points.values())):
            return None
        if (results := elementwise.evaluated(node, points)) is None:
            return None
        (root,) = roots
        self._curves[node.result] = Curve(root, results)
        # The last two points lie a deviation to either side of the mean.
        below, above = np.nan_to_num(results[-2:], posinf=0, neginf=0)
        return TensorStatistics.of(*elementwise.bounds(results), (below + above) / 2, np.abs(above - below) / 2)

    def _curve(self, value: Value) -> Curve:
        if value in self._curves:
            return self._curves[value]
        x = self[value]
        further = np.clip([0 * x.mean, x.mean - x.deviation, x.mean + x.deviation], x.low, x.high)
        return Curve(value, np.concatenate([elementwise.across(x), further]))

    def _at_corners(self, node: Node) -> TensorStatistics | None:
        """Uses interval arithmetic: the extremes lie where each operand is at an end of its range, or at 0."""
        corners: dict[Value, list[Array]] = {}
        for value in elementwise.variables(node):
            x = self[value]
            corners[value] = [*elementwise.across(x, 2), *np.clip([0 * x.mean, x.mean], x.low, x.high)]
        columns = zip(*itertools.product(*corners.values()), strict=True)
        results = elementwise.evaluated(node, dict(zip(corners, map(np.stack, columns), strict=True)))
        if results is None:
            return None
        entry = TensorStatistics.of(*elementwise.bounds(results), np.nan_to_num(results[-1], posinf=0, neginf=0))
        return entry if entry.low.size <= _MOST_ENTRIES else entry.pooled(along(1, entry.dims))


def propagate_ranges(
    graph: Graph, known: StatisticsByName, measurable: Container[str] = ()
) -> dict[Value, TensorStatistics]:
    """Returns every tensor's statistics. One that is `measurable`, but not known, stays unbounded, not loose."""
    ranges = RangePropagation()
    for value in graph.feeds:
        ranges[value] = _laid_out(known, value) or unmeasured(value)
    for node in graph:
        given = [_laid_out(known, value) for value in node.results]
        derived = None if all(given) else ranges.tight(node)
        if derived is None:
            is_guessed = not all(given) and node.result.label not in measurable
            derived = ranges.loose(node) if is_guessed else [TensorStatistics.unknown(v.rank) for v in node.results]
        for value, entry, fallback in zip(node.results, given, derived, strict=True):
            ranges[value] = entry or fallback
    return {value: ranges[value] for value in graph.values()}


def unmeasured(value: Value) -> TensorStatistics:
    """Bounds an input by its type alone. Pixels and flags then keep all of their levels."""
    if value.element.itemsize > 1:
        return TensorStatistics.unknown(value.rank)
    low, high = {"b": (0, 1), "u": (0, 255), "i": (-128, 127)}[value.element.kind]
    return TensorStatistics.between(low, high, value.rank)


def _laid_out(known: StatisticsByName, value: Value) -> TensorStatistics | None:
    """Returns the statistics under a value's name, merged if lowering has changed the value's layout."""
    entry = known.get(value.label)
    if entry is None:
        return None
    same_rank = len(entry.dims) == value.rank
    if same_rank and all(size in (1, wanted) for size, wanted in zip(entry.dims, value.dims, strict=True)):
        return entry
    return _merged(entry, value.rank)


def _merged(entry: TensorStatistics, rank: int) -> TensorStatistics:
    return TensorStatistics(*(array.reshape(with_rank((), rank)) for array in entry.pooled()))


@_TIGHT.register(*SELECTING, *AVERAGING)
def _window(node: Node, known: RangePropagation) -> TensorStatistics:
    x = known[node.operands[0]]
    mixed = node.attrs.get("axes", range(2, len(x.dims)))
    x = x.pooled(tuple(1 if axis in mixed else size for axis, size in enumerate(x.dims)))
    if node.attrs.get("mode") != "cubic":
        return x
    overshoot = (x.high - x.low) * _CUBIC_OVERSHOOT
    return TensorStatistics(x.low - overshoot, x.high + overshoot, x.mean, x.deviation)


@_TIGHT.register("Gather", "RepeatBatch")
def _lookup(node: Node, known: RangePropagation) -> TensorStatistics:
    table = node.operands[0]
    if table.is_constant:  # an embedding table is too large for statistics of each element
        return TensorStatistics.between(table.array.min(), table.array.max(), node.result.rank)
    return _merged(known[table], node.result.rank)


@_TIGHT.register("Softmax")
def _softmax(node: Node, known: RangePropagation) -> TensorStatistics:
    # The most that a class can get is with its own logit at the top of the range, and the rest at the bottom.
    low, high = known[node.operands[0]].span
    classes = abs(node.result.dims[node.attrs["axis"]])
    most = steadied(1 / (1 + (classes - 1) * np.exp(np.float64(low - high))))
    return TensorStatistics.of(np.zeros((1,) * node.result.rank), most, 1 / classes)


@_LOOSE.register("ReduceSum", "CumSum")
def _sum(node: Node, known: RangePropagation) -> TensorStatistics:
    x = node.operands[0]
    terms = math.prod(abs(x.dims[axis]) for axis in node.attrs.get("axes") or [node.attrs["axis"]])
    each = known[x].pooled()
    return TensorStatistics.of(np.minimum(each.low, 0), np.maximum(each.high, 0), each.mean, each.deviation).scaled(
        terms
    )


@_LOOSE.register(*WEIGHTED)
def _product(node: Node, known: RangePropagation) -> TensorStatistics | None:
    if not all(known[operand].is_bounded for operand in elementwise.variables(node)):
        return None
    if layer := WeightedLayer.of(node):
        return _layer(layer, layer.seen(known[layer.input]))
    a, b = node.operands[:2]
    terms = abs(a.dims[-1] if node.op_type == "MatMul" else b.size // node.result.dims[1])
    most = float(known[a].extent.max() * known[b].extent.max()) * terms
    return TensorStatistics.between(-most, most, node.result.rank)


def _layer(layer: WeightedLayer, x: TensorStatistics) -> TensorStatistics:
    least, most, coverage, variance = np.minimum(x.low, 0), np.maximum(x.high, 0), layer.coverage(), x.variance

    def sums(weights: Array) -> list[Array]:
        parts = np.maximum(weights, 0), np.minimum(weights, 0), np.square(weights)
        rising, falling, squares = (total(part, (3,)) for part in parts)
        ends = rising * least + falling * most, rising * most + falling * least
        moments = total(weights * coverage, (3,)) * x.mean, squares * variance, (rising - falling) * np.sqrt(variance)
        return [total(terms, (2,)) for terms in (*ends, *moments)]

    low, high, mean, apart, together = layer.in_blocks(sums)
    bias = layer.bias.array.reshape(layer.groups, -1, 1, 1) if layer.bias else 0
    # Neighbouring inputs move together, so the deviation is taken halfway between no correlation and full.
    deviation = np.sqrt(np.sqrt(apart) * together)
    reach = _LAYER_DEVIATIONS * deviation
    arrays = (np.maximum(low, mean - reach) + bias, np.minimum(high, mean + reach) + bias, mean + bias, deviation)
    return TensorStatistics.of(*(array.reshape(layer.output_channels) for array in arrays))
