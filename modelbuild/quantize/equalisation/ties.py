"""Which channels can take a gain, and which must take the same one."""

from collections.abc import Callable, Container

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.op_table import OpTable
from modelbuild.graph import Graph, Node, Value
from modelbuild.graph.shapes import with_rank
from modelbuild.lowering.quantization_config import AVERAGING, SELECTING
from modelbuild.quantize import tracing
from modelbuild.quantize.elementwise import variables
from modelbuild.quantize.exact import along, ratio, surplus_axes
from modelbuild.quantize.layers import WeightedLayer
from modelbuild.quantize.tensor_statistics import StatisticsByValue

PINNED = 0  # the label of every channel whose gain is 1
_MOST_GAIN = 2.0**16
_MOST_LABELS = 2**16  # to a tensor
_LEAST_VARIANCE = 2**10  # in epsilons; from there on, epsilon moves a normalized value by under an eighth of a step

_RULES: OpTable[str, Callable[["Ties", Node], Array | None]] = OpTable()


class Ties:
    """A label for each channel of each tensor. Channels of one label share a gain, between `least` and `most`.

    No gain enters or leaves the `fixed` nodes.
    """

    def __init__(self, graph: Graph, stats: StatisticsByValue, fixed: Container[Node] = ()) -> None:
        self.stats = stats
        self.layers: list[WeightedLayer] = []  # their weights take the gains
        self.shifts: list[Node] = []  # their constant operand takes the result's gain
        self.norms: list[Node] = []  # their scale and shift take the result's gain
        self.ceilings: list[tuple[Array, Array]] = []  # labels whose gain is at least 1, and at most this
        self._parents = [PINNED]
        self._labels = {value: _pinned(value) for value in graph.feeds}
        for node in graph:
            results = None if node in fixed else self._through(node)
            if results is None:
                for operand in variables(node):
                    self.join(self[operand], _pinned(operand))
                results = [_pinned(value) for value in node.results]
            self._labels.update(zip(node.results, results, strict=True))
        for value in graph.fetches:
            self.join(self[value], _pinned(value))

        kinds, final = np.unique([self._root(label) for label in range(len(self._parents))], return_inverse=True)
        self._labels = {value: final[labels] for value, labels in self._labels.items()}
        self.least, self.most = np.full(len(kinds), 1 / _MOST_GAIN), np.full(len(kinds), _MOST_GAIN)
        for labels, ceiling in [*self.ceilings, (np.array([PINNED]), np.ones(1))]:
            self.least[final[labels]] = 1
            np.minimum.at(self.most, final[labels], np.maximum(ceiling, 1))

    def __getitem__(self, value: Value) -> Array:
        """Returns labels in a shape that broadcasts to the value's."""
        return self._labels[value]

    def of_channels(self, value: Value, dims: Shape) -> Array:
        """Returns labels in exactly the shape `dims`, for a value whose labels vary along no other axis."""
        labels = self[value]
        return np.broadcast_to(labels.min(surplus_axes(labels.shape, dims), keepdims=True), dims)

    def fresh(self, dims: Shape) -> Array:
        labels = len(self._parents) + np.arange(np.prod(dims)).reshape(dims)
        self._parents += labels.ravel().tolist()
        return labels

    def join(self, a: Array, b: Array) -> None:
        for pair in set(zip(*(labels.ravel().tolist() for labels in np.broadcast_arrays(a, b)), strict=True)):
            first, second = sorted(map(self._root, pair))
            self._parents[second] = first

    def confined(self, value: Value, dims: Shape) -> Array:
        """Returns the value's labels, after joining those that differ along an axis where `dims` has size 1."""
        labels = self[value]
        kept: Array = labels.min(surplus_axes(labels.shape, dims), keepdims=True)
        if kept.size < labels.size:
            self.join(labels, kept)
        return kept

    def _root(self, label: int) -> int:
        while (parent := self._parents[label]) != label:
            self._parents[label] = self._parents[parent]
            label = parent
        return label

    def _through(self, node: Node) -> list[Array] | None:
        """Returns the results' labels, unless the node lets no gain pass."""
        if not variables(node) or not all(value.is_float for value in (*variables(node), *node.results)):
            return None
        if (layer := WeightedLayer.or_scaling(node)) and layer.weight.quant_params is None:
            self.layers.append(layer)
            self.confined(layer.input, layer.input_channels)
            return [self.fresh(layer.output_channels)]
        if tracing.is_traceable(node):
            return self._moved(node)
        labels = _RULES[node.op_type](self, node) if node.op_type in _RULES else None
        return None if labels is None else [labels]

    def _moved(self, node: Node) -> list[Array] | None:
        if node.attrs.get("value"):
            return None
        parts = [self._of_constant(v) if v.is_constant else self[v] for v in tracing.moved_operands(node)]
        traces = tracing.trace(node, [part.shape for part in parts])
        for trace, result in zip(traces, node.results, strict=True):
            if trace.size > _MOST_LABELS or trace.shape != tracing.outside_batch(trace.shape, result):
                return None
        results = [tracing.looked_up(trace, parts, -1).astype(np.int64) for trace in traces]
        for labels in results:
            labels[labels < 0] = self.fresh(labels[labels < 0].shape)  # zeros bear any gain
        return results

    def _of_constant(self, value: Value) -> Array:
        return self.fresh(along(1, value.dims)) if value.scalar == 0 else _pinned(value)


def _pinned(value: Value) -> Array:
    return np.full((1,) * value.rank, PINNED)


def _raised(labels: Array, node: Node) -> Array:
    return labels.reshape(with_rank(labels.shape, node.result.rank))


@_RULES.register("Relu", "LeakyRelu", "PRelu", "Abs", "Neg", "Div")
def _homogeneous(ties: Ties, node: Node) -> Array | None:
    """f(g * x) = g * f(x) for any positive g."""
    x, *others = node.operands
    return _raised(ties[x], node) if all(value.is_constant for value in others) else None


@_RULES.register("Clip")
def _relu6(ties: Ties, node: Node) -> Array | None:
    # A channel that never reaches the limit can grow until it does. The limit then clips only as uint8 would.
    if node.attrs["low"] != 0:
        return None
    labels, highs = np.broadcast_arrays(ties[node.operands[0]], ties.stats[node.result].high)
    ties.ceilings.append((labels.ravel(), ratio(np.array(node.attrs["high"]), highs.ravel(), np.inf)))
    return ties[node.operands[0]]


@_RULES.register("InstanceNormalization")
def _normalized(ties: Ties, node: Node) -> Array | None:
    # The input's gain divides out, but for epsilon. So a channel may grow, if it is too loud for epsilon to count.
    x, *parameters = node.operands
    if not all(value.is_constant and value.quant_params is None for value in parameters):
        return None
    channels = along(1, x.dims)
    is_loud = np.square(ties.stats[x].pooled(channels).deviation) > _LEAST_VARIANCE * node.attrs["epsilon"]
    labels, ceilings = np.broadcast_arrays(ties.confined(x, channels), np.where(is_loud, np.inf, 1))
    ties.ceilings.append((labels.ravel(), ceilings.ravel()))
    ties.norms.append(node)
    return ties.fresh(channels)


@_RULES.register(*SELECTING, *AVERAGING, "ReduceSum")
def _window(ties: Ties, node: Node) -> Array:
    x = node.operands[0]
    mixed = node.attrs.get("axes", range(2, x.rank))
    return ties.confined(x, tuple(1 if axis in mixed else size for axis, size in enumerate(x.dims)))


@_RULES.register("Add", "Sub", "Min", "Max")
def _alike(ties: Ties, node: Node) -> Array | None:
    # Both operands need the result's gain.
    a, b = sorted(node.operands, key=lambda value: value.is_constant)
    labels = _raised(ties[a], node)
    if not b.is_constant:
        ties.join(labels, ties[b])
    elif b.scalar != 0:
        growth = surplus_axes(labels.shape, with_rank(b.dims, labels.ndim))
        if b.quant_params is not None or (growth and not (b.size == 1 and labels.ndim == 4 and growth == (1,))):
            return None  # the constant would have to grow, by more than an entry for each of an image's channels
        ties.shifts.append(node)
    return labels


@_RULES.register("Mul")
def _gated(ties: Ties, node: Node) -> Array:
    # The product has the gain of one factor, and the other, the gate, has none.
    *gates, signal = sorted(node.operands, key=lambda v: (not v.is_constant, abs(v.size), _can_vary(ties, v)))
    for gate in gates:
        if not gate.is_constant:
            ties.join(ties[gate], _pinned(gate))
    return _raised(ties[signal], node)


def _can_vary(ties: Ties, value: Value) -> bool:
    return not value.is_constant and bool(ties[value].any())
