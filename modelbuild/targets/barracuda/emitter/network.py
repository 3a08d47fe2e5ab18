"""The list of layers that is being written."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.errors import ModelError, require
from modelbuild.base.memo import Memo
from modelbuild.base.mentions import mention
from modelbuild.base.op_table import OpTable
from modelbuild.formats.equal_arrays import EqualArrays
from modelbuild.graph import Graph, Node
from modelbuild.graph.intervals import Intervals
from modelbuild.graph.shapes import broadcast, is_dynamic, with_rank
from modelbuild.targets.barracuda.costs import WORTHWHILE, cost
from modelbuild.targets.barracuda.emitter.bounds import intervals_through_layers
from modelbuild.targets.barracuda.emitter.tensor import LayerOutput, folded
from modelbuild.targets.barracuda.model import FOUR_AXIS_TYPES, IMAGE_AXES, Activation, Dataset, Layer, Release, Type

_ONE = (1, 1, 1, 1)
_LARGEST_HALF = float(np.finfo(np.float16).max)
_HALF_EXPONENT = 15  # every magnitude below 2**15 is a finite half
_MOST_EXACT_ELEMENTS = 4096  # a larger float constant counts as a weight
_MOST_READS = 512  # in a form that stands in for another, since each is a job or a GPU dispatch

# A way to compute a tensor, which adds its layers. It returns None if it does not apply.
Form: TypeAlias = Callable[[], LayerOutput | None]


class _GivenUpError(Exception):
    """Ends a form that can no longer be the cheapest."""


class _Usage(NamedTuple):
    cost: float
    reads: float  # the inputs of all the layers


class _Trial(NamedTuple):
    result: LayerOutput
    layers: list[Layer]
    made: list[tuple[Hashable, LayerOutput]]
    usage: _Usage


class Network:
    def __init__(self, graph: Graph, release: Release, *, half: bool, fresh_name: Callable[[], str]) -> None:
        self._graph = graph
        self.release = release
        self.half = half
        self.inputs: list[LayerOutput] = []
        self.layers: list[Layer] = []
        self._fresh_name = fresh_name
        self._made: Memo[LayerOutput] = Memo()
        self._choices: Memo[int] = Memo()
        self._identities: EqualArrays[object] = EqualArrays()
        self._used, self._limit = _Usage(0, 0), _Usage(math.inf, math.inf)  # of the form that is being tried

    @cached_property
    def intervals(self) -> Intervals:
        """The bounds of the graph's values."""
        return intervals_through_layers(self._graph)

    @cached_property
    def tied(self) -> set[Node]:
        """The Gathers and products that share an embedding table. They all read one Load of it, transposed."""
        if self.half or self.release is Release.V1:  # only MatMul reads a Load of halves, and 1.0 has no MatMul
            return set()
        nodes = [node for node in self._graph if node.op_type in ("Gather", "Gemm", "MatMul")]
        tables = {node: table for node in nodes if (table := _table_of(node)) is not None}
        firsts: EqualArrays[Node] = EqualArrays()
        groups: dict[Node, list[Node]] = {}
        for node, table in sorted(tables.items(), key=lambda entry: entry[0].op_type != "Gather"):
            if first := firsts.get(table):
                groups[first].append(node)
            elif node.op_type == "Gather":
                firsts.add(table, node)
                groups[node] = [node]
        return {node for group in groups.values() if group[-1].op_type != "Gather" for node in group}

    @cached_property
    def recurring(self) -> set[Node]:
        """The dense layers whose weight another one has too, as the steps of an unrolled loop do."""
        groups: EqualArrays[list[Node]] = EqualArrays()
        found: set[Node] = set()
        for node in self._graph:
            if node.op_type == "Gemm":
                group = groups.get(node.operands[1].array) or groups.add(node.operands[1].array, [])
                group.append(node)
                found.update((group[0], node) if len(group) > 1 else ())
        return found

    def input(self, name: str, dims: Shape) -> LayerOutput:
        self.inputs.append(LayerOutput(dims, name, folded(dims)))
        return self.inputs[-1]

    def add(
        self, kind: Type, shape: Shape, *inputs: LayerOutput, weights: Sequence[Array] = (), **fields: Any
    ) -> LayerOutput:
        """Adds a layer whose result has the four sizes `shape`. It reads `inputs` as they are held: see `view`."""
        name = self._fresh_name()
        datasets = [Dataset(name, self._storable(values)) for values in weights]
        layer = Layer(name, kind, [tensor.layer for tensor in inputs], datasets, **fields)
        self.layers.append(layer)
        shapes = [tuple(map(abs, sizes)) for sizes in (*(tensor.held for tensor in inputs), shape)]
        self._spend(_Usage(cost(layer, shapes[:-1], shapes[-1]), len(inputs)))
        return LayerOutput(shape, name, shape)

    def cheapest(self, *forms: Form) -> LayerOutput:
        """Keeps the layers of the form with the least estimated cost. The first form must apply to every case."""
        _, best = self._best(forms)
        self.layers += best.layers
        self._made.update(best.made)
        self._spend(best.usage)
        return best.result

    def choice(self, key: Hashable, *forms: Form) -> int:
        """Returns the index of the cheapest form, and keeps no layers. The forms are tried once for each key."""
        return self._choices.once(key, lambda: self._best(forms)[0])

    def _best(self, forms: Sequence[Form]) -> tuple[int, _Trial]:
        best: tuple[int, _Trial] | None = None
        for index, form in enumerate(forms):
            limit = _Usage(best[1].usage.cost * WORTHWHILE, _MOST_READS) if best else _Usage(math.inf, math.inf)
            if trial := self._tried(form, limit):
                best = index, trial
        if best is None:  # which happens only within another form
            raise _GivenUpError
        return best

    def _tried(self, form: Form, limit: _Usage) -> _Trial | None:
        """Builds a form and takes its layers out again. Returns None if it does not apply or is over the limit."""
        count, known, used, outer = len(self.layers), len(self._made), self._used, self._limit
        self._used = _Usage(0, 0)
        self._limit = _Usage(min(limit.cost, outer.cost - used.cost), min(limit.reads, outer.reads - used.reads))
        try:
            result = form()
        except _GivenUpError:
            result = None
        finally:
            made = [self._made.popitem() for _ in range(len(self._made) - known)]
            layers, usage = self.layers[count:], self._used
            del self.layers[count:]
            self._used, self._limit = used, outer
        return _Trial(result, layers, made, usage) if result else None

    def _spend(self, usage: _Usage) -> None:
        self._used = _Usage(self._used.cost + usage.cost, self._used.reads + usage.reads)
        if self._used.cost > self._limit.cost or self._used.reads > self._limit.reads:
            raise _GivenUpError

    def activate(self, function: Activation, x: LayerOutput, **fields: Any) -> LayerOutput:
        held = self.view(x, x.held or folded(x.dims))
        return self.add(Type.Activation, held.held, held, activation=function, **fields).reshaped(*x.dims)

    def axis(self, kind: Type, place: int) -> int:
        """Returns the `axis` field for one of N, H, W and C. Only half-precision files leave version 16."""
        return place if kind in FOUR_AXIS_TYPES and not self.half else IMAGE_AXES[place]

    def view(self, x: LayerOutput, shape: Shape | None = None) -> LayerOutput:
        """Returns `x`, held in four given sizes, or else in its usual ones."""
        shape = shape or folded(x.dims)
        if x.content is not None:
            return self._constant(x.content.reshape(shape))
        if x.held == shape:
            return x.reshaped(*shape)
        sizes = [max(size, -1) for size in shape]  # Barracuda infers the dynamic one
        return self._made.once((x.layer, shape), lambda: self.add(Type.Reshape, shape, x, pool=sizes))

    def load(self, values: Array) -> LayerOutput:
        """Returns a constant of four axes in the file's own precision. In half precision only MatMul can read it."""
        return self._made.once(
            ("load", self._identity(values)), lambda: self.add(Type.Load, values.shape, weights=[values])
        )

    def rounds(self, values: Array) -> bool:
        """Tells whether a dataset would lose digits of these values."""
        with np.errstate(over="ignore"):
            return self.half and bool((values.astype(np.float16) != values).any())

    def named_constant(self, values: Array) -> LayerOutput:
        """Adds a constant in a layer that nothing else reads: a Load, unless that would round it."""
        if self.inputs and self.rounds(values):
            return self.add(Type.Nop, values.shape, self._constant(values))
        return self.add(Type.Load, values.shape, weights=[values])

    def can_fill(self, dims: Shape) -> bool:
        """Tells whether `filled` can make this shape. A dynamic one needs an input to take the batch from."""
        return not is_dynamic(dims) or any(x.held[0] == -1 for x in self.inputs)

    def filled(self, dims: Shape, value: float) -> LayerOutput:
        """Adds a tensor of one value, which takes no room in the file and may follow the dynamic batch."""
        shape = (1, 1, 1, -math.prod(dims)) if is_dynamic(dims) else folded(dims)
        result = self.view(LayerOutput.constant(value))
        if shape != _ONE:
            result = self.add(Type.Expand, shape, result, pool=shape)
        if is_dynamic(dims):
            result = self.add(Type.Add, (-1, *shape[1:]), result, self._zeros(-1))
        return self.view(result, folded(dims)).reshaped(*dims)

    def _zeros(self, count: int) -> LayerOutput:
        """Adds one zero, or with -1 one for each item of the batch, computed from an input."""

        def compute() -> LayerOutput:
            source = next((x for x in self.inputs if count > 0 or x.held[0] == count), None)
            if source is None:
                raise ModelError("the batch size is needed, but no input has the dynamic batch as its first axis")
            ends, shape = (max(count, 0), 1, 1, 1), (count, 1, 1, 1)
            cell = self.add(Type.StridedSlice, shape, source, pad=(0, 0, 0, 0), pool=ends, stride=_ONE)
            return self.add(Type.Less, shape, cell, cell)  # unlike a difference, this is 0 for NaN too

        return self._made.once(("zeros", count), compute)

    def _identity(self, values: Array) -> object:
        """Returns a key that equal arrays share."""
        return self._identities.get(values) or self._identities.add(values, object())

    def _constant(self, values: Array) -> LayerOutput:
        if self.half and self.inputs:
            return self._made.once(("widened", self._identity(values)), lambda: self._widened(values))
        return self.load(values)

    def _widened(self, values: Array) -> LayerOutput:
        """Builds a float tensor from half-precision storage, since the Burst back end mixes the two only in products.

        The constant is a float power of two times a half. Indices and small constants add a second half for
        what the first rounds away, which gives 22 bits.
        """
        wide = values.astype(np.float64).reshape(1, 1, 1, -1)
        finite = np.isfinite(wide)
        if wide.size == 1 and finite.all():
            return self._number(wide.item())
        scale = 2.0 ** max(math.frexp(np.abs(wide[finite]).max(initial=0))[1] - _HALF_EXPONENT, -126)
        coarse = (wide / scale).astype(np.float16)
        if values.dtype.kind == "f" and wide.size > _MOST_EXACT_ELEMENTS:
            row = self.add(Type.MatMul, wide.shape, self._number(scale), self.load(coarse), pool=(2, 2))
        else:
            rest = np.subtract(wide, coarse.astype(np.float64) * scale, out=np.zeros_like(wide), where=finite)
            fine = np.clip(rest, -_LARGEST_HALF, _LARGEST_HALF).astype(np.float16)
            require(values.dtype.kind == "f" or (fine == rest).all(), "integers of over 22 bits are too large for fp16")
            row = self.add(Type.Dense, wide.shape, self._number(scale), weights=[coarse, fine])
        return self.view(row, values.shape)

    def _number(self, value: float) -> LayerOutput:
        # A layer's own fields stay float32, whatever the weights are.
        clip = Activation.Clip
        return self._made.once(("number", value), lambda: self.activate(clip, self._zeros(1), alpha=value, beta=value))

    def _storable(self, values: Array) -> Array:
        if self.half and values.dtype != np.float16:
            largest = np.abs(values[np.isfinite(values)]).max(initial=0)
            require(
                largest <= _LARGEST_HALF, f"a weight of {largest:g} is too large for {mention('precision', 'fp16')}"
            )
        return values


def _table_of(node: Node) -> Array | None:
    """Returns the constant matrix whose rows a node picks, or multiplies by."""
    table = node.operands[node.op_type != "Gather"]
    if not table.is_constant or table.rank != 2 or node.attrs.get("axis"):
        return None
    return table.array.T if node.op_type == "MatMul" else table.array


def combine(net: Network, kind: Type, *given: LayerOutput | float) -> LayerOutput:
    operands = [operand if isinstance(operand, LayerOutput) else LayerOutput.constant(operand) for operand in given]
    dims = broadcast(*(operand.dims for operand in operands))
    shape, shapes = folded(dims), [folded(with_rank(operand.dims, len(dims))) for operand in operands]
    if all(own == shape or math.prod(own) == 1 for own in shapes):  # then any four sizes will do, so spare a Reshape
        held = next((x.held for x, own in zip(operands, shapes, strict=True) if x.held and own == shape), shape)
        shape, shapes = held, [held if own == shape else own for own in shapes]
    return net.add(kind, shape, *map(net.view, operands, shapes)).reshaped(*dims)


def expand(net: Network, x: LayerOutput, dims: Shape) -> LayerOutput:
    """Broadcasts `x` to `dims`."""
    if with_rank(x.dims, len(dims)) == dims:
        return x.reshaped(*dims)
    return combine(net, Type.Add, net.filled(dims, 0.0), x)


# An emitter takes the network, the node's result, its operands as tensors, and its attributes.
EMITTERS: OpTable[str, Callable[..., LayerOutput]] = OpTable()
emits = EMITTERS.register
