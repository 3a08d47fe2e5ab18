"""Typed views of onnx-ir's values, nodes and graphs, with the facts that every pass relies on."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from modelbuild.arrays import Array, Shape
from modelbuild.errors import Fault, ModelError
from modelbuild.graph.grid import Grid
from modelbuild.graph.quick_import import sympy_put_off
from modelbuild.graph.shapes import permuted, shown

with sympy_put_off():
    import onnx_ir as ir

_GENERATED_NAME = re.compile(r"(.*)~(\d+)", re.DOTALL)
_COMPARED_BYTES = 1 << 14


class Source(NamedTuple):
    """A node of the source model."""

    name: str
    operator: str


class Origin(NamedTuple):
    """How a value relates to the source tensor of its name: `value == source.transpose(perm).reshape(value.dims)`."""

    dims: Shape  # the source tensor's
    perm: Shape


class Value(ir.Value):
    """A tensor. Constants belong to no graph, so they vanish with their last reader."""

    def __init__(self, dims: Shape, element: np.dtype[Any], name: str | None = None) -> None:
        super().__init__(name=name)
        self.dims = dims
        self.element = element
        self.content: Array | None = None
        self.grid: Grid | None = None  # a constant's content lies on it
        self.by_batch: tuple[Array, ...] | None = None  # shape arithmetic on a free batch: see `batches`
        self.derived: dict[Hashable, Sequence[Value]] = {}  # the constants that were folded from this one
        self.moved: Origin | None = None  # set where the value is laid out differently from its source tensor

    @property
    def label(self) -> str:
        """The name: the source tensor's where the value stands for one, else a generated one."""
        return self.name or ""

    @property
    def is_anonymous(self) -> bool:
        return not self.name or _GENERATED_NAME.fullmatch(self.name) is not None

    @property
    def origin(self) -> Origin:
        return self.moved or Origin(self.dims, tuple(range(self.rank)))

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> int:
        """The number of elements; negative if the batch is free."""
        return math.prod(self.dims)

    @property
    def is_float(self) -> bool:
        return self.element.kind == "f"

    @property
    def is_constant(self) -> bool:
        return self.content is not None

    @property
    def array(self) -> Array:
        """A constant's content, which may be a read-only view of a file."""
        if self.content is not None:
            return self.content
        if self.by_batch:
            raise ModelError("one of its parameters depends on the free batch")
        raise ModelError(f"{self.label!r} must be known at build time, but it is computed from the model's inputs")

    @property
    def scalar(self) -> float | None:
        """The one number that fills a constant, if one does."""
        if self.content is None or not self.content.size:
            return None
        first = self.content.flat[0]
        return float(first) if self.content.flat[-1] == first and (self.content == first).all() else None

    @property
    def identity(self) -> Hashable:
        """Equal for one and the same value, and for small constants with equal content."""
        if self.content is None or self.grid or self.content.nbytes > _COMPARED_BYTES:
            return self
        return self.dims, self.element, self.content.tobytes()

    @property
    def node(self) -> Node | None:
        """The node that computes the value."""
        return cast("Node | None", self.producer())

    @property
    def readers(self) -> Sequence[Node]:
        return cast("Sequence[Node]", self.consumers())

    @property
    def sole_reader(self) -> Node | None:
        """The one node that reads the value, unless others do too, or the application."""
        readers = self.readers
        return readers[0] if len(readers) == 1 and not self.is_graph_output() else None

    def made_by(self, *ops: str) -> Node | None:
        """The node that computes the value, if its operator is one of `ops`."""
        node = self.node
        return node if node is not None and node.op_type in ops else None

    def stand_for(self, other: Value, perm: Shape | None = None) -> None:
        """Take the name of `other`, which this value equals, after `perm` if one is given."""
        self.name = other.name
        self.moved = other.moved
        if perm is not None and perm != tuple(range(len(perm))):
            self.moved = Origin(other.origin.dims, permuted(other.origin.perm, perm))

    def __repr__(self) -> str:
        return f"{self.label or 'constant'}: {self.element}{shown(self.dims)}"

    __str__ = __repr__


class Node(ir.Node):
    """One use of a core operator. `attrs` holds all of its attributes and constant parameters, in canonical form."""

    def __init__(
        self,
        op: str,
        operands: Iterable[Value],
        results: Sequence[Value],
        attrs: Mapping[str, Any],
        sources: tuple[Source, ...],
    ) -> None:
        super().__init__("", op, operands, outputs=results, name=results[0].name)
        self.attrs = attrs
        self.sources = sources

    @property
    def operands(self) -> Sequence[Value]:
        return cast("Sequence[Value]", self.inputs)

    @property
    def results(self) -> Sequence[Value]:
        return cast("Sequence[Value]", self.outputs)

    @property
    def result(self) -> Value:
        return self.results[0]

    def faults(self, reason: str) -> list[Fault]:
        """A fault under the name of each source node that this one came from."""
        sources = self.sources or [Source(self.result.label, self.op_type)]
        return [Fault(name, operator, reason) for name, operator in sources]

    def __repr__(self) -> str:
        return f"{list(self.results)} = {self.op_type}{list(self.operands)} {dict(self.attrs)}"

    __str__ = __repr__


class Graph(ir.Graph):
    """Nodes in running order. Each output is an input or a distinct result, under the name that the user asked for."""

    def __init__(self, *, channels_last: bool = False) -> None:
        super().__init__([], [], nodes=[])
        self.channels_last = channels_last  # how spatial operators read their first operand; weights never change
        self.state: dict[str, str] = {}  # input to output, carried from step to step
        self.facts: dict[str, Any] = {}  # what a frontend tells the targets; JSON values only
        self._generated: Counter[str] = Counter()

    def __iter__(self) -> Iterator[Node]:
        return cast("Iterator[Node]", super().__iter__())

    @property
    def feeds(self) -> Sequence[Value]:
        """The graph's inputs."""
        return cast("Sequence[Value]", self.inputs)

    @property
    def fetches(self) -> Sequence[Value]:
        """The graph's outputs."""
        return cast("Sequence[Value]", self.outputs)

    def emptied(self, *, channels_last: bool | None = None) -> Graph:
        """A graph to rebuild this one in: the same facts, and no nodes."""
        graph = Graph(channels_last=self.channels_last if channels_last is None else channels_last)
        graph.state, graph.facts, graph._generated = dict(self.state), dict(self.facts), self._generated.copy()
        return graph

    def fresh_name(self, stem: str) -> str:
        self._generated[stem] += 1
        return f"{stem}~{self._generated[stem]}"

    def reserve_name(self, name: str) -> None:
        """Keep `fresh_name` from making a name that came from outside."""
        if match := _GENERATED_NAME.fullmatch(name):
            self._generated[match[1]] = max(self._generated[match[1]], int(match[2]))

    def prune(self, candidates: Iterable[Node] | None = None) -> None:
        """Remove each of `candidates` (by default, any node) that nothing reads, then whatever only they read."""
        pending = list(iter(self) if candidates is None else candidates)
        while pending:
            node = pending.pop()
            if node.graph is self and not any(value.uses() or value.is_graph_output() for value in node.results):
                pending += [value.node for value in node.operands if value.node is not None]
                self.remove(node, safe=True)

    def __repr__(self) -> str:
        return "\n".join([f"inputs {list(self.feeds)}", *map(repr, self), f"outputs {list(self.fetches)}"])

    __str__ = __repr__
