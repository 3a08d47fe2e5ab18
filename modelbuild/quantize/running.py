"""Running a graph in onnxruntime a stretch at a time, so that all its tensors can be seen in little memory."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence, Set
from typing import TypeVar

import numpy as np

from modelbuild.base.arrays import Array, Arrays
from modelbuild.base.parallel import in_parallel
from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.graph.files import OPSET, serialized
from modelbuild.lowering.onnx_rules import legalize_for_onnxruntime
from modelbuild.runtime.session import Session

T = TypeVar("T")
R = TypeVar("R")

_STRETCH_BYTES = 32 << 20  # of the tensors that one session returns at once


class Runner:
    """Computes a graph's outputs and the `wanted` tensors. State that a sample lacks comes from the sample before.

    If it is `optimized`, onnxruntime may use its faster layout for convolutions, but not in a quantized graph, whose
    float weights it would quantize too.
    """

    def __init__(self, graph: Graph, wanted: Collection[Value] = (), *, optimized: bool = False) -> None:
        self._graph, self._shown = graph, {*graph.fetches, *wanted}
        optimized = optimized and not any(node.op_type == "FakeQuantize" for node in graph)
        stretches = list(_stretches(graph, self._shown))
        self._last_reader = {
            value: index for index, nodes in enumerate(stretches) for n in nodes for value in n.operands
        }
        self._sessions: list[tuple[Session, Sequence[Value], Sequence[Value]]] = []
        for index, nodes in enumerate(stretches):
            made = dict.fromkeys(value for node in nodes for value in node.results)
            read = list({v: None for node in nodes for v in node.operands if not v.is_constant and v not in made})
            returned = [value for value in made if value in self._shown or self._last_reader.get(value, 0) > index]
            model = serialized(legalize_for_onnxruntime(part_of(nodes, read, returned), OPSET), notes=False)
            session = Session(b"".join(model), optimized=optimized, arena=len(stretches) == 1)
            self._sessions.append((session, read, returned))
        self.reset()

    def reset(self) -> None:
        """Sets the state to zero."""
        carried = (value for value in self._graph.feeds if value.label in self._graph.state)
        self.state = {value.label: np.zeros(np.abs(value.dims), value.element) for value in carried}

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Maps a function that calls `run`: on every core, unless there is state, which starts from zero."""
        self.reset()
        return map(function, items) if self.state else in_parallel(function, items)

    def run(self, sample: Arrays) -> Iterator[tuple[Value, Array]]:
        """Yields each tensor as soon as it is computed."""
        for tensors in self.by_stretch(sample):
            yield from tensors.items()
            del tensors

    def by_stretch(self, sample: Arrays) -> Iterator[dict[Value, Array]]:
        """Yields the tensors of each stretch. The inputs come with the first."""
        for made in self._computed(self.state | sample):
            for read, written in self._graph.state.items():
                for value in made:
                    if written == value.label:
                        self.state[read] = made[value].reshape(self.state[read].shape)
            yield {value: tensor for value, tensor in made.items() if value in self._shown}
            del made

    def _computed(self, feeds: Arrays) -> Iterator[dict[Value, Array]]:
        live = {value: feeds[value.label] for value in self._graph.feeds}
        if not self._sessions:
            yield live
        for index, (session, read, returned) in enumerate(self._sessions):
            made = dict(zip(returned, session.run({v.label: live[v] for v in read}).values(), strict=True))
            yield made if index else live | made
            live = {value: tensor for value, tensor in (live | made).items() if self._last_reader.get(value, 0) > index}
            del made


def _stretches(graph: Graph, shown: Set[Value]) -> Iterator[list[Node]]:
    nodes: list[Node] = []
    size = 0
    for node in graph:
        nodes.append(node)
        size += sum(abs(value.size) * value.element.itemsize for value in node.results if value in shown)
        if size > _STRETCH_BYTES:
            yield nodes
            nodes, size = [], 0
    if nodes:
        yield nodes


def part_of(nodes: Sequence[Node], read: Sequence[Value], returned: Sequence[Value]) -> Graph:
    """Returns a copy of some nodes as a graph of its own. Quantized weights become the floats that they stand for."""
    g = Builder()
    for value in returned:
        g.graph.reserve_name(value.label)
    copies = {value: g.input(value.label, value.dims, value.element) for value in read}
    for node in nodes:
        g.sources = node.sources
        copies |= {v: g.constant(v.array) for v in node.operands if v not in copies}
        results = g.restore(node.op_type, [copies[value] for value in node.operands], node.attrs).results
        copies.update(zip(node.results, results, strict=True))
    for value in returned:
        g.output(copies[value], value.label)
    return g.finish()
