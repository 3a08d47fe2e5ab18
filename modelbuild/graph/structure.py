"""The core graph's values, nodes and metadata."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from modelbuild.base.arrays import Array, DeferredArray, Shape
from modelbuild.base.errors import Fault, ModelError
from modelbuild.graph.encoding import Encoding
from modelbuild.graph.quant_params import QuantParams
from modelbuild.graph.shapes import permuted, shown

_COMPARED_BYTES = 1 << 14


@dataclass
class GraphMetadata:
    """Holds what one build step tells the later ones. Every field is JSON, and is kept in the graph's file."""

    frontend: str = ""  # that read the source
    channels_last: bool = False  # the layout of the source's images
    source_opset: int = 0  # of an ONNX source
    rounds_to_half: bool = False  # whether the source computes in float16 anywhere, though the graph does not
    constants: Mapping[str, Any] = field(default_factory=dict)  # inputs bound at build time; a reference needs them too
    empty_inputs: Mapping[str, Sequence[int]] = field(default_factory=dict)  # likewise, by their shapes
    trained_ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)  # of tensors at which it was cut
    batch_fixed: str | None = None  # why the batch could not stay dynamic
    batch_required: bool = False  # whether the user asked for a dynamic batch
    gains: Mapping[str, Any] = field(default_factory=dict)  # that equalisation gave each tensor's channels
    float_layers: Sequence[str] = ()  # that accuracy control returned to float, the most sensitive first
    input_ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)  # as the user declared them
    images: Mapping[str, Sequence[int]] = field(default_factory=dict)  # NCHW ports that the app exchanges as NHWC
    # For each output that is padded with zeros to its largest size: the "axis", and the output that holds its "count".
    valid: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)


class Source(NamedTuple):
    """Represents a node of the source model."""

    name: str
    operator: str


class Origin(NamedTuple):
    """Relates a value to the source tensor of its name: `value == source.transpose(perm).reshape(value.dims)`."""

    dims: Shape  # the source tensor's
    perm: Shape


class Use(NamedTuple):
    """Represents a place where a value is an operand."""

    node: Node
    position: int


class Value:
    """Represents a tensor. Constants belong to no graph, so they vanish with their last consumer."""

    def __init__(self, dims: Shape, element: np.dtype[Any], name: str | None = None) -> None:
        self.name = name
        self.dims, self.rank = dims, len(dims)
        self.element = element
        self.content: Array | DeferredArray | None = None
        self.quant_params: QuantParams | None = None  # a constant's content lies on it
        self.encoding: Encoding | None = None  # in which a float constant came narrow
        self.by_batch: tuple[Array, ...] | None = None  # shape arithmetic on a dynamic batch: see `batches`
        self.derived: dict[Hashable, Sequence[Value]] = {}  # the constants that were folded from this one
        self.moved: Origin | None = None  # set where the value is laid out differently from its source tensor
        self.producer: Node | None = None  # that computes it
        self.position = 0  # among that node's results
        self.notes: dict[str, Any] = {}  # that one reader of a frontend leaves for another
        self._uses: dict[tuple[Node, int], None] = {}
        self._is_output = False

    @property
    def label(self) -> str:
        """Returns the name: the source tensor's where the value stands for one, else a generated one."""
        return self.name or ""

    @property
    def is_anonymous(self) -> bool:
        return not self.name or ("~" in self.name and self.name.rpartition("~")[2].isdecimal())

    @property
    def origin(self) -> Origin:
        return self.moved or Origin(self.dims, tuple(range(self.rank)))

    @property
    def size(self) -> int:
        """Returns the number of elements, which is negative if the batch is dynamic."""
        return math.prod(self.dims)

    @property
    def is_float(self) -> bool:
        return self.element.kind == "f"

    @property
    def is_constant(self) -> bool:
        return self.content is not None

    @property
    def array(self) -> Array:
        """Returns a constant's content, which may be a read-only view of a file."""
        if isinstance(self.content, DeferredArray):
            self.content = self.content.compute()
        if self.content is not None:
            return self.content
        if self.by_batch:
            raise ModelError("a parameter depends on the dynamic batch, expected a constant")
        raise ModelError(f"{self.label!r} must be known at build time, but it is computed from the model's inputs")

    @property
    def scalar(self) -> float | None:
        """Returns the one number that fills a constant, if one does."""
        if self.content is None or not self.content.size:
            return None
        first = (array := self.array).flat[0]
        return float(first) if array.flat[-1] == first and (array == first).all() else None

    @property
    def identity(self) -> Hashable:
        """Returns a key that is equal for one and the same value, and for small constants with equal content."""
        if self.content is None or self.quant_params or self.content.size * self.element.itemsize > _COMPARED_BYTES:
            return self
        return self.dims, self.element, self.array.tobytes()

    def uses(self) -> Sequence[Use]:
        return tuple(map(Use._make, self._uses))

    def is_graph_output(self) -> bool:
        return self._is_output

    @property
    def consumers(self) -> Sequence[Node]:
        return tuple({node: None for node, _ in self._uses})

    @property
    def sole_consumer(self) -> Node | None:
        """Returns the one node that reads the value, unless others do too, or the application."""
        consumers = self.consumers
        return consumers[0] if len(consumers) == 1 and not self.is_graph_output() else None

    def made_by(self, *ops: str) -> Node | None:
        """Returns the node that computes the value, if its operator is one of `ops`."""
        node = self.producer
        return node if node is not None and node.op_type in ops else None

    def stand_for(self, other: Value, perm: Shape | None = None) -> None:
        """Takes the name of `other`, which this value equals, after `perm` if one is given."""
        self.name = other.name
        self.moved = other.moved
        if perm is not None and perm != tuple(range(len(perm))):
            self.moved = Origin(other.origin.dims, permuted(other.origin.perm, perm))

    def __repr__(self) -> str:
        return f"{self.label or 'constant'}: {self.element}{shown(self.dims)}"


class Node:
    """Applies a core operator. `attrs` holds all of its attributes and constant parameters, in canonical form."""

    def __init__(
        self,
        op: str,
        operands: Iterable[Value],
        results: Sequence[Value],
        attrs: Mapping[str, Any],
        sources: tuple[Source, ...],
    ) -> None:
        self.op_type, self.attrs, self.sources = op, attrs, sources
        self.operands: Sequence[Value] = tuple(operands)
        self.results: Sequence[Value] = tuple(results)
        self.result = results[0]
        self.graph: Graph | None = None
        self._previous: Node | None = None
        self._next: Node | None = None
        for position, operand in enumerate(self.operands):
            operand._uses[self, position] = None
        for position, result in enumerate(results):
            result.producer, result.position = self, position

    def replace_input_with(self, position: int, value: Value) -> None:
        del self.operands[position]._uses[self, position]
        value._uses[self, position] = None
        self.operands = (*self.operands[:position], value, *self.operands[position + 1 :])

    def came_from(self, *operators: str) -> bool:
        """Tells whether one of the source nodes that this one came from has one of these operators."""
        return any(source.operator in operators for source in self.sources)

    def faults(self, reason: str) -> list[Fault]:
        """Returns a fault under the name of each source node that this one came from."""
        sources = self.sources or [Source(self.result.label, self.op_type)]
        return [Fault(name, operator, reason) for name, operator in sources]

    def __repr__(self) -> str:
        return f"{list(self.results)} = {self.op_type}{list(self.operands)} {dict(self.attrs)}"


class Graph:
    """Holds nodes in running order. Each output is an input or a distinct result, under the user's name for it."""

    def __init__(self, *, channels_last: bool = False) -> None:
        self.feeds: list[Value] = []  # the inputs
        self.fetches: list[Value] = []  # the outputs, changed only by `add_output` and `replace_output`
        self.channels_last = channels_last  # how spatial operators read their first operand; weights never change
        self.state: dict[str, str] = {}  # input to output, carried from step to step
        self.metadata = GraphMetadata()
        self._generated: dict[str, int] = {}  # the last number after each stem
        self._first: Node | None = None
        self._last: Node | None = None
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Node]:
        """Yields the nodes while a pass edits them: those added after the current one come too, removed ones do not."""
        node = self._first
        while node is not None:
            if node.graph is self:
                yield node
            node = node._next  # which a removed node keeps

    def values(self) -> list[Value]:
        """Returns the inputs, and then every result in running order."""
        return [*self.feeds, *(value for node in self for value in node.results)]

    def add_output(self, value: Value) -> None:
        value._is_output = True
        self.fetches.append(value)

    def replace_output(self, old: Value, new: Value) -> None:
        self.fetches[self.fetches.index(old)] = new
        old._is_output, new._is_output = False, True

    def replace(self, old: Value, new: Value) -> None:
        """Makes every node that reads `old` read `new`, and likewise the application."""
        if old.is_graph_output():
            self.replace_output(old, new)
        for node, position in list(old._uses):
            node.replace_input_with(position, new)

    def append(self, node: Node) -> None:
        self.insert_after(self._last, node)

    def move_before(self, later: Node, node: Node) -> None:
        """Moves a node that is already in this graph."""
        self._link(node._previous, node._next)
        self._length -= 1
        self.insert_after(later._previous, node)

    def insert_after(self, earlier: Node | None, node: Node) -> None:
        """Inserts a node after another, or first if that is None."""
        later = earlier._next if earlier else self._first
        self._link(earlier, node)
        self._link(node, later)
        node.graph = self
        self._length += 1

    def remove(self, node: Node) -> None:
        """Takes out a node whose results nothing reads."""
        for position, operand in enumerate(node.operands):
            del operand._uses[node, position]
        self._link(node._previous, node._next)
        node.graph, node.operands = None, ()
        self._length -= 1

    def sort(self) -> None:
        """Restores the running order, by moving nodes forward to where they are first needed."""
        nodes = list(self)
        places = {node: place for place, node in enumerate(nodes)}
        waiting = Counter(operand.producer for node in nodes for operand in node.operands)
        ready = sorted(-places[node] for node in nodes if not waiting[node])
        self._first, self._last, self._length = None, None, 0
        while ready:  # from the last node to the first
            self.insert_after(None, node := nodes[-heapq.heappop(ready)])
            for producer in filter(None, (operand.producer for operand in node.operands)):
                waiting[producer] -= 1
                if not waiting[producer]:
                    heapq.heappush(ready, -places[producer])
        assert len(self) == len(nodes), "the graph has a cycle"

    def _link(self, earlier: Node | None, later: Node | None) -> None:
        if earlier:
            earlier._next = later
        else:
            self._first = later
        if later:
            later._previous = earlier
        else:
            self._last = earlier

    def emptied(self, *, channels_last: bool | None = None) -> Graph:
        """Returns a graph to rebuild this one in: the same metadata, and no nodes."""
        graph = Graph(channels_last=self.channels_last if channels_last is None else channels_last)
        graph.state, graph.metadata, graph._generated = dict(self.state), copy(self.metadata), self._generated.copy()
        return graph

    def fresh_name(self, stem: str) -> str:
        number = self._generated[stem] = self._generated.get(stem, 0) + 1
        return f"{stem}~{number}"

    def reserve_name(self, name: str) -> None:
        """Keeps `fresh_name` from making a name that came from outside."""
        stem, mark, number = name.rpartition("~")
        if mark and number.isdecimal():
            self._generated[stem] = max(self._generated.get(stem, 0), int(number))

    def prune(self, candidates: Iterable[Node] | None = None) -> None:
        """Removes each of `candidates` (by default, any node) that nothing reads, then whatever only they read."""
        pending = list(self if candidates is None else candidates)
        while pending:
            node = pending.pop()
            if node.graph is self and not node.result._uses and all(map(_is_unread, node.results)):
                pending += [value.producer for value in node.operands if value.producer is not None]
                self.remove(node)

    def __repr__(self) -> str:
        return "\n".join([f"inputs {self.feeds}", *map(repr, self), f"outputs {self.fetches}"])


def _is_unread(value: Value) -> bool:
    return not value._uses and not value._is_output


def unique_name(name: str, taken: set[str]) -> str:
    """Adds primes to a name until it is not in `taken`, then adds it to `taken`."""
    while name in taken:
        name += "'"
    taken.add(name)
    return name
