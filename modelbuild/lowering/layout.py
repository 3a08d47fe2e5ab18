"""The layout pass: Transposes are put off until an operator cannot do without.

While the graph is rebuilt, each value is held in some order of its axes. A Transpose only changes that record.
Spatial operators demand the graph's layout, most others adapt to what they are given, and data moves only where
nothing can absorb the difference.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.graph.operators.reductions import REDUCTIONS
from modelbuild.graph.shapes import TO_CHANNELS_LAST, inverse, keeps_order, permuted, with_rank
from modelbuild.graph.table import OPERATORS, OperatorKind
from modelbuild.lowering.reshapes import reshape_orders

# These take any order once the attributes that name axes are renumbered.
_ALONG_AXES = frozenset(
    {"ArgMax", "ArgMin", "Concat", "CumSum", "L2Normalize", "LogSoftmax", "Softmax", *REDUCTIONS}
    | {"Pad", "ScatterElements", "Slice", "Split", "SymmetricPad", "Tile"}
)


class _Held(NamedTuple):
    value: Value  # in the new graph: the old value, transposed by `perm`
    perm: Shape


def channels_last(graph: Graph, *, perms: Mapping[str, Shape] | None = None) -> Graph:
    """Returns the graph with spatial operators on NHWC.

    An input or output that is an NCHW image becomes NHWC as well, unless `perms` gives its order. It is an image if
    spatial operators treat it as one, or if `metadata.images` has its name and shape.
    """
    layout, images = _Layout(graph, channels_last=True), graph.metadata.images
    orders = {value.label: layout.image_or_plain(value) for value in graph.feeds}
    ends = (*graph.feeds, *graph.fetches)
    orders |= {value.label: TO_CHANNELS_LAST for value in ends if images.get(value.label) == list(value.dims)}
    return layout.rebuilt(orders | dict(perms or {}))


def channels_first(graph: Graph) -> Graph:
    """Returns the graph with the same inputs and outputs, and no Transpose left between spatial operators."""
    return _Layout(graph, channels_last=False).rebuilt({})


@cache
def _plain(rank: int) -> Shape:
    return tuple(range(rank))


def _adapts(node: Node) -> bool:
    return OPERATORS[node.op_type].kind is OperatorKind.ELEMENTWISE or node.op_type in _ALONG_AXES


class _Layout:
    def __init__(self, graph: Graph, *, channels_last: bool) -> None:
        self._old = graph
        self._g = Builder(graph.emptied(channels_last=channels_last))
        self._image = TO_CHANNELS_LAST if channels_last else _plain(4)
        self._held: dict[Value, _Held] = {}
        self._copies: dict[tuple[Value, Shape], Value] = {}
        self._columns: dict[Value, Array] = {}  # a flattened image, whose columns are held in this order
        self._wishes = self._wished_orders()

    def image_or_plain(self, value: Value) -> Shape:
        return self._image if self._wishes.get(value) == self._image else _plain(value.rank)

    def rebuilt(self, perms: Mapping[str, Shape]) -> Graph:
        for value in self._old.feeds:
            perm = perms.get(value.label, _plain(value.rank))
            new = self._g.input(value.label, permuted(value.dims, perm), value.element)
            new.stand_for(value, perm)
            self._held[value] = _Held(new, perm)
        for node in self._old:
            self._g.sources = node.sources
            for value, held in zip(node.results, self._placed(node), strict=True):
                self._held[value] = held
                nameable = held.value.producer is not None and held.value.is_anonymous and value not in self._columns
                if nameable and not value.is_anonymous and not value.is_graph_output():
                    held.value.stand_for(value, held.perm)
        # An output that is fed back is laid out as its input.
        perms = {output: perms[name] for name, output in self._old.state.items() if name in perms} | dict(perms)
        for value in self._old.fetches:
            perm = perms.get(value.label, ())
            if len(perm) != value.rank:
                perm = self._image if self._held[value].perm == self._image else _plain(value.rank)
            self._g.sources = value.producer.sources if value.producer else ()
            self._g.output(self._as(value, perm), value.label).stand_for(value, perm)
        return self._g.finish()

    def _wished_orders(self) -> dict[Value, Shape]:
        """Returns the order that suits each value that is linked to a spatial operator by nodes that adapt."""
        wishes: dict[Value, Shape] = {}
        peers: dict[Node, list[Value]] = {}  # that want one order, until they have it
        nodes = list(self._old)
        for node in nodes:
            rank = node.result.rank
            if OPERATORS[node.op_type].kind is OperatorKind.SPATIAL and rank == 4:
                wishes[node.operands[0]] = wishes[node.result] = self._image
            elif _adapts(node) or (node.op_type == "Gather" and node.operands[1].rank == 1):
                peers[node] = [v for v in (*node.results, *node.operands) if v.rank == rank and not v.is_constant]
        for node in [*reversed(nodes), *nodes, *reversed(nodes)]:
            x, y = node.operands[0], node.result
            if node.op_type == "Transpose" and y in wishes:
                wishes.setdefault(x, permuted(node.attrs["perm"], wishes[y]))
            elif node.op_type == "Transpose" and x in wishes:
                wishes[y] = permuted(inverse(node.attrs["perm"]), wishes[x])
            elif node in peers and (wish := next(filter(None, map(wishes.get, peers[node])), None)):
                for value in peers.pop(node):
                    wishes.setdefault(value, wish)
        return wishes

    def _placed(self, node: Node) -> Sequence[_Held]:
        if node.op_type in _SPECIAL:
            return [_SPECIAL[node.op_type](self, *node.operands, result=node.result, **node.attrs)]
        if _adapts(node):
            return self._adapted(node)
        operands = [self._as(value, _plain(value.rank)) for value in node.operands[1:]]
        is_spatial = OPERATORS[node.op_type].kind is OperatorKind.SPATIAL and node.result.rank == 4
        first = self._as(node.operands[0], self._image if is_spatial else _plain(node.operands[0].rank))
        return [
            _Held(new, self._image if is_spatial else _plain(new.rank))
            for new in self._g.repeat(node, first, *operands)
        ]

    def _holding(self, value: Value) -> _Held:
        return self._held.get(value) or _Held(value, _plain(value.rank))

    def _as(self, value: Value, perm: Shape) -> Value:
        """Returns an old value in the new graph, in the given order; broadcast to its rank first, if that is higher."""
        held, order = self._holding(value)
        if order == perm:
            return held
        extra = len(perm) - value.rank
        if extra and (perm == _plain(len(perm)) or value.size == 1):
            return self._as(value, _plain(value.rank))
        order = (*range(extra), *(axis + extra for axis in order))
        move = tuple(order.index(axis) for axis in perm)
        if (held, move) not in self._copies:
            dims = with_rank(held.dims, len(perm))
            if keeps_order(dims, move):
                self._copies[held, move] = self._g.Reshape(held, shape=permuted(dims, move))
            else:
                self._copies[held, move] = self._g.Transpose(self._g.Reshape(held, shape=dims), perm=move)
        return self._copies[held, move]

    def _cheapest_order(self, node: Node) -> Shape:
        """Returns the order, among those of a node's operands, that moves the fewest elements."""
        rank = node.result.rank
        peers = [(v, self._holding(v).perm) for v in node.operands if v.rank == rank and not v.is_constant]

        def cost(perm: Shape) -> tuple[int, int]:
            moved = [v for v, held in peers if not keeps_order(permuted(v.dims, held), map(held.index, perm))]
            return sum(abs(v.size) for v in moved), sum(abs(v.size) for v, held in peers if held != perm)

        orders = dict.fromkeys(held for _, held in peers)  # a Concat may have thousands of operands, in a few orders
        return min(orders, key=cost, default=_plain(rank))

    def _adapted(self, node: Node) -> Sequence[_Held]:
        # A wish will have to be met sooner or later, and one Transpose before a Split is better than one on each part.
        wish = None if node.op_type in REDUCTIONS else self._wishes.get(node.result)
        perm = wish or self._cheapest_order(node)
        operands = [self._as(value, perm) for value in node.operands]
        if node.operands[0] in self._columns:
            self._columns[node.result] = self._columns[node.operands[0]]
        changes = _renumbered(node.attrs, perm) if node.op_type in _ALONG_AXES else {}
        return [_Held(new, perm) for new in self._g.repeat(node, *operands, **changes)]

    def _transpose(self, x: Value, *, result: Value, perm: Shape) -> _Held:
        held, order = self._holding(x)
        return _Held(held, permuted(inverse(perm), order))

    def _gather(self, x: Value, indices: Value, *, result: Value, axis: int) -> _Held:
        held, order = self._holding(x)
        new = self._g.Gather(held, self._as(indices, _plain(indices.rank)), axis=order.index(axis))
        grown = indices.rank - 1
        spread = [range(axis, axis + indices.rank) if old == axis else [old + grown * (old > axis)] for old in order]
        return _Held(new, tuple(axis for axes in spread for axis in axes))

    def _reshape(self, x: Value, *, result: Value, shape: Shape) -> _Held:
        held, order = self._holding(x)
        if (columns := _column_order(x, order, result)) is not None:
            self._columns[result] = columns
            return _Held(self._g.Reshape(held, shape=shape), (0, 1))
        before, after = reshape_orders(x.dims, shape, order, self._wishes.get(result, _plain(result.rank)))
        return _Held(self._g.Reshape(self._as(x, before), shape=permuted(shape, after)), after)

    def _gemm(self, x: Value, weight: Value, bias: Value, *, result: Value) -> _Held:
        if x in self._columns:
            columns = self._columns[x]
            encoding = weight.encoding and weight.encoding.taken(1, columns)
            weight = self._g.constant(weight.array[:, columns], quant_params=weight.quant_params, encoding=encoding)
        return _Held(self._g.Gemm(self._as(x, (0, 1)), self._as(weight, (0, 1)), self._as(bias, (0,))), (0, 1))


_SPECIAL: Mapping[str, Callable[..., _Held]] = {
    "Gather": _Layout._gather,
    "Gemm": _Layout._gemm,
    "Reshape": _Layout._reshape,
    "Transpose": _Layout._transpose,
}


def _renumbered(attrs: Mapping[str, Any], perm: Shape) -> dict[str, Any]:
    renumber: dict[str, Callable[[Any], Any]] = {
        "axis": perm.index,
        "axes": lambda axes: [perm.index(axis) for axis in axes],
        "pads": lambda pads: (*permuted(pads, perm), *permuted(pads[len(perm) :], perm)),
        "repeats": lambda repeats: permuted(repeats, perm),
    }
    return {name: renumber[name](value) for name, value in attrs.items() if name in renumber}


def _column_order(x: Value, order: Shape, matrix: Value) -> Array | None:
    """Returns the column order of `x` flattened as it is held, if only columns move and dense layers absorb that."""
    if matrix.rank != 2 or matrix.dims[1] < 0 or keeps_order(x.dims, order) or not _feeds_only_weights(matrix):
        return None
    split = next((axis for axis in range(x.rank) if math.prod(x.dims[axis:]) == matrix.dims[1]), None)
    if split is None:
        return None
    columns = [axis for axis in order if axis >= split]
    wide = [axis for axis in (*range(split), *columns) if x.dims[axis] != 1]
    if wide != [axis for axis in order if x.dims[axis] != 1]:
        return None
    return np.arange(matrix.dims[1]).reshape(x.dims[split:]).transpose([axis - split for axis in columns]).ravel()


def _feeds_only_weights(matrix: Value) -> bool:
    """Returns whether only dense layers that can reorder their columns read a matrix, through unary functions."""
    pending = [matrix]
    while pending:
        value = pending.pop()
        if value.is_graph_output():
            return False
        for node in value.consumers:
            if OPERATORS[node.op_type].kind is OperatorKind.ELEMENTWISE and len(node.operands) == 1:
                pending.append(node.result)
            elif node.op_type != "Gemm" or not _has_movable_columns(node.operands[1]):
                return False
    return True


def _has_movable_columns(weight: Value) -> bool:
    return weight.is_constant and (weight.quant_params is None or weight.quant_params.axis != 1)
