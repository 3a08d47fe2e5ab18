"""Translating a model that is a list of nodes joined by tensor names, as ONNX's and Caffe's are."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Protocol, TypeVar

from modelbuild.base.errors import Fault, ModelError, listing
from modelbuild.frontends.source import Feeds, SourceNode
from modelbuild.graph import Builder, Source, Value

T = TypeVar("T")


class NodeReader(Protocol):
    def read(self, node: SourceNode, operands: Sequence[Value | None]) -> Sequence[Value | None]:
        """Returns the node's results. Raises ModelError with the reason alone, or Faulty for the nodes inside it."""

    def objection(self, node: SourceNode) -> str | None:
        """Returns what would be wrong with the node, whatever its operands."""


class Faulty(ModelError):
    """Reports the nodes that cannot be read, and the last tensors before them that can be computed."""

    def __init__(self, faults: Sequence[Fault], reached: Sequence[str] = ()) -> None:
        super().__init__(faults[0].reason)
        self.faults, self.reached = faults, reached


def producers_of(nodes: Iterable[SourceNode]) -> dict[str, SourceNode]:
    """Returns the node that makes each tensor."""
    producers: dict[str, SourceNode] = {}
    for node in nodes:
        for tensor in filter(None, node.outputs):
            if producers.setdefault(tensor, node) is not node:
                raise ModelError(
                    f"{producers[tensor].name!r} and {node.name!r} both make the tensor {tensor!r}, "
                    "so the model is damaged. Export it again."
                )
    return producers


def ordered(
    producers: Mapping[str, SourceNode], outputs: Iterable[str], cuts: Feeds | Container[str]
) -> list[SourceNode]:
    """Returns the nodes that `outputs` need, each after those that it reads. The order in the file has no say."""
    done: dict[SourceNode, None] = {}
    path: dict[SourceNode, None] = {}
    pending = [iter(outputs)]
    while pending:
        tensor = next(pending[-1], None)
        if tensor is None:
            pending.pop()
            if path:
                done[path.popitem()[0]] = None
        elif (node := producers.get(tensor)) and node not in done and tensor not in cuts:
            if node in path:
                cycle = [member.name for member in list(path)[list(path).index(node) :]]
                raise ModelError(f"the nodes {listing(cycle)} form a cycle, so the model is damaged. Export it again.")
            path[node] = None
            pending.append(iter(node.inputs))
    return list(done)


def reachable(roots: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> set[T]:
    """Returns the roots and all that `neighbours` leads to from them."""
    reached, pending = set(), list(roots)
    while pending:
        if (item := pending.pop()) not in reached:
            reached.add(item)
            pending += neighbours(item)
    return reached


class Walk:
    """Translates a list of nodes once. After a fault it goes on, to find the others."""

    def __init__(
        self, g: Builder, reader: NodeReader, feeds: Feeds, stored: Callable[[str], Value | None] = lambda _: None
    ) -> None:
        """Starts a walk. `stored` gives the tensors that are neither fed nor made by a node."""
        self._g, self._reader, self._feeds, self._stored = g, reader, feeds, stored
        self._values: dict[str, Value | None] = {}  # None once a fault has been recorded for it or upstream
        self._unmade: dict[str, SourceNode] = {}
        self._faults: list[Fault] = []
        self._reached: list[str] = []

    def run(self, producers: Mapping[str, SourceNode], outputs: Sequence[str], *, naming: bool = True) -> list[Value]:
        """Returns the values of `outputs`. With `naming`, each result takes its tensor's name. Raises Faulty."""
        nodes = ordered(producers, outputs, self._feeds)
        needed = {*outputs, *(tensor for node in nodes for tensor in node.inputs)}
        for node in nodes:
            unread = frozenset(tensor for tensor in node.outputs if tensor not in needed)
            results = self._results(replace(node, unread=unread) if unread else node)
            if results is None:
                self._reached += filter(self._is_computed, node.inputs)
            for index, tensor in enumerate(node.outputs):
                if tensor and tensor not in self._feeds:
                    value = results[index] if results is not None and index < len(results) else None
                    if value is None and results is not None:
                        self._unmade[tensor] = node
                    else:
                        self._values[tensor] = self._g.name(value, tensor) if value is not None and naming else value
        values = [self._value(tensor) for tensor in outputs]
        if self._faults:
            raise Faulty(self._faults, list(dict.fromkeys([*self._reached, *filter(self._is_computed, outputs)])))
        return [value for value in values if value is not None]

    def _is_computed(self, tensor: str) -> bool:
        value = self._values.get(tensor)
        return value is not None and value.producer is not None

    def _results(self, node: SourceNode) -> Sequence[Value | None] | None:
        operands = [self._value(tensor) if tensor else None for tensor in node.inputs]
        try:
            if all(operand is not None or not tensor for operand, tensor in zip(operands, node.inputs, strict=True)):
                self._g.sources = (Source(node.name, node.operator),)
                return self._reader.read(node, operands)
            if objection := self._reader.objection(node):
                self._faults.append(node.fault(objection))
        except Faulty as inner:
            self._faults += inner.faults
        except ModelError as error:
            self._faults.append(node.fault(str(error)))
        return None

    def _value(self, tensor: str) -> Value | None:
        if tensor not in self._values:
            self._values[tensor] = self._first_value(tensor)
        return self._values[tensor]

    def _first_value(self, tensor: str) -> Value | None:
        if node := self._unmade.get(tensor):
            self._faults.append(node.fault(f"the output {tensor!r} is not supported"))
            return None
        is_fed = tensor in self._feeds
        try:
            if (value := self._feeds[tensor] if is_fed else self._stored(tensor)) is not None:
                return value
            reason = "the tensor is needed, but nothing in the model makes it"
        except ModelError as error:
            reason = str(error)
        self._faults.append(Fault(tensor, "Input" if is_fed else "Tensor", reason))
        return None
