"""The parts of a model that can be translated, although some of its nodes cannot."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import field
from typing import Any

from modelbuild.base.errors import Fault
from modelbuild.base.frozen import frozen
from modelbuild.check.inspection.reading import Reading
from modelbuild.frontends.dataflow import reachable
from modelbuild.frontends.request import Request
from modelbuild.frontends.source import Outline, SourceModel, SourceNode
from modelbuild.graph import Graph, Value

_MOST_CUTS = 8  # each is a translation, and finds the faults that lay behind the last


@frozen
class Part:
    """Holds what can be translated of a model that has faults."""

    graph: Graph | None
    left_out: Sequence[SourceNode]
    faults: Sequence[Fault]  # with those that were found behind the first
    resumed: Mapping[str, Sequence[int]] = field(default_factory=dict)  # the inner tensors that became inputs

    @property
    def options(self) -> dict[str, Any]:
        """Returns the options of a model that cut this part out, or none if there is no such part."""
        return {"inputs": self.resumed, "outputs": [value.label for value in self.graph.fetches]} if self.graph else {}


class Cutter:
    """Finds the parts of a model that can be translated."""

    def __init__(self, model: SourceModel, outline: Outline, whole: Reading) -> None:
        self._model, self._recorded, self._whole = model, outline.recorded, whole
        request, nodes = whole.request.settled(model), list(outline.nodes)
        self._outputs = [model.find(name) or name for name in request.outputs]
        cuts = {model.find(name) for name in (*request.inputs, *request.constants)}
        self._producers: dict[str, list[SourceNode]] = defaultdict(list)
        self._consumers: dict[str, list[SourceNode]] = defaultdict(list)
        for node in nodes:
            for tensor in set(node.outputs) - cuts - {""}:
                self._producers[tensor].append(node)
        needed = reachable(self._makers(self._outputs), lambda node: self._makers(node.inputs))
        self._nodes = [node for node in nodes if node in needed]
        for node in self._nodes:
            for tensor in filter(None, node.inputs):
                self._consumers[tensor].append(node)
        fed = [*model.inputs(), *(model.find(name) or name for name in request.inputs)]
        self._computing = self._after(self._readers(fed))  # the others only prepare constants

    def before_faults(self) -> Part:
        """Returns the part that ends before the nodes at fault."""
        return self._part(lambda tensor: None)

    def around_faults(self) -> Part:
        """Returns the part that also starts again after such a node, where the file records its results' shapes."""
        if self._whole.request.inputs:  # they hold for the file's own sizes only
            return self.before_faults()
        batches = {dims[0] for name in self._model.inputs() if (dims := self._model.declared(name).dims)} - {None}

        def shape(tensor: str) -> list[int] | None:
            dims = self._recorded(tensor).dims
            sizes = [1 if isinstance(size, str) and size in batches else size for size in dims or ()]
            known = [size for size in sizes if isinstance(size, int)]
            return known if dims is not None and known == sizes else None

        return self._part(shape)

    def _part(self, shape_of: Callable[[str], list[int] | None]) -> Part:
        faults = dict.fromkeys(self._whole.faults)
        for _ in range(_MOST_CUTS if faults else 0):
            faulty = self._at_fault(faults)
            results = [tensor for node in faulty for tensor in node.outputs if tensor in self._consumers]
            resumed = {tensor: shape for tensor in results if (shape := shape_of(tensor)) is not None}
            lost = self._after(faulty, resumed)
            if not (ends := self._ends(lost, resumed)):
                break
            reading = self._between(resumed, ends)
            if reading.graph is not None:
                return Part(reading.graph, [node for node in self._nodes if node in lost], list(faults), resumed)
            if faults.keys() >= set(reading.faults):
                break
            faults |= dict.fromkeys(reading.faults)
        listed = self._computing | set(self._at_fault(faults))
        return Part(None, [node for node in self._nodes if node in listed], self._whole.faults)

    def _between(self, resumed: Mapping[str, Sequence[int]], ends: Sequence[str]) -> Reading:
        """Translates a part. Ends that prove to be constants, as shapes do, are left out."""
        asked = self._whole.request
        reading = Reading.of(self._model, Request({**asked.inputs, **resumed}, ends, constants=asked.constants), {})
        constant = {value.label for value in reading.graph.fetches if _is_constant(value)} if reading.graph else set()
        if constant.isdisjoint(ends):
            return reading
        computed = [end for end in ends if end not in constant]
        return self._between(resumed, computed) if computed else Reading(asked)

    def _at_fault(self, faults: Iterable[Fault]) -> list[SourceNode]:
        """Returns the nodes that faults name, or lie inside, and the readers of the tensors that they name."""
        own = {node.name for node in self._nodes}
        names, tensors = set(), set()
        for name in (fault.node for fault in faults):
            if name not in own and name in self._consumers:
                tensors.add(name)
            else:
                while name and name not in own:
                    name = name.rpartition("/")[0]
                names.add(name)
        return [node for node in self._nodes if node.name in names or not tensors.isdisjoint(node.inputs)]

    def _ends(self, lost: set[SourceNode], resumed: Iterable[str]) -> list[str]:
        """Returns the last tensors that are computed without the lost nodes."""
        kept = (self._computing | self._after(self._readers(resumed))) - lost
        wanted = [*(tensor for node in self._nodes if node in lost for tensor in node.inputs), *self._outputs]
        return [tensor for tensor in dict.fromkeys(wanted) if not kept.isdisjoint(self._makers([tensor]))]

    def _after(self, nodes: Iterable[SourceNode], stops: Container[str] = ()) -> set[SourceNode]:
        return reachable(nodes, lambda node: self._readers(name for name in node.outputs if name not in stops))

    def _makers(self, tensors: Iterable[str]) -> list[SourceNode]:
        return [node for tensor in tensors for node in self._producers.get(tensor, ())]

    def _readers(self, tensors: Iterable[str]) -> list[SourceNode]:
        return [node for tensor in tensors for node in self._consumers.get(tensor, ())]


def _is_constant(output: Value) -> bool:
    """A graph returns a constant through a node that copies it."""
    operands = output.producer.operands if output.producer else ()
    return bool(operands) and all(value.is_constant for value in operands)
