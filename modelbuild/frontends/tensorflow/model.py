"""A frozen GraphDef as a source model: its tensors' names, and which of them are its inputs and outputs."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from modelbuild.frontends.dataflow import reachable
from modelbuild.frontends.source import Declared, Feeds, Outline
from modelbuild.frontends.table import Readers
from modelbuild.frontends.tensorflow import nodes
from modelbuild.frontends.tensorflow.attributes import decode_tensor
from modelbuild.frontends.tensorflow.files import Message, read_graph
from modelbuild.frontends.tensorflow.nodes import PLACEHOLDERS, Library, NodeDef, TensorName
from modelbuild.frontends.tensorflow.outline import listed, parameters
from modelbuild.frontends.tensorflow.readers.table import reads
from modelbuild.frontends.tensorflow.translation import translate
from modelbuild.graph import Builder, Value

_GIVES_NO_TENSOR = ("Assert", "NoOp", "ControlTrigger")
_LEFT_UNREAD = re.compile(
    r"(Ref)?(Exit|Switch|NextIteration)|Assign.*|Apply.*|Resource.*|Save.*|.*Summary.*|TensorArray.*"
)
_FIRST_PRODUCER_OF_SCALAR_INPUTS = 22  # before it, and in graphs with no version, an empty shape is an unknown one


def open_model(sources: Sequence[Path], custom: Readers) -> "FrozenGraph":
    return FrozenGraph(read_graph(sources[0]), reads.extended(custom))


class FrozenGraph:
    """Represents a frozen graph. A tensor is named after its node, with `:port` for any output but the first."""

    lists_outputs = False

    def __init__(self, graph: Message, readers: Readers) -> None:
        self._library, definitions = Library(graph), graph.node[:]
        self._nodes = self._library.inline(definitions)
        self._top_level = [self._nodes[definition.name] for definition in definitions]
        self._producer = graph.versions.producer
        self._readers = readers

    def tensors(self) -> Sequence[str]:
        return [name for node in self._nodes.values() for name in _tensors_of(node)]

    def find(self, name: str) -> str | None:
        tensor = nodes.in_model_scope(TensorName.parse(name), self._nodes)
        return str(tensor) if tensor.node in self._nodes else None

    def declared(self, tensor: str) -> Declared:
        name, port = TensorName.parse(tensor)
        node = self._nodes[name]
        dims = node.attribute("shape") if node.operator.startswith("Placeholder") else None
        is_unknown = dims == () and self._producer < _FIRST_PRODUCER_OF_SCALAR_INPUTS
        return Declared(None if is_unknown else dims, nodes.element_type(node, port))

    def inputs(self) -> Sequence[str]:
        return [node.name for node in self._top_level if node.operator in PLACEHOLDERS]

    def outputs(self) -> Sequence[str]:
        return self._outputs

    @cached_property
    def _outputs(self) -> Sequence[str]:
        """Returns the unread tensors that depend on an input, but for the loose ends of control flow."""
        fed = reachable(self.inputs(), lambda name: self._consumers.get(name, ()))
        ends = [node for node in self._top_level if node.name not in self._consumers and not self._is_loose_end(node)]
        return [name for node in [node for node in ends if node.name in fed] or ends for name in _tensors_of(node)]

    def loose_constants(self) -> Sequence[str]:
        constants = (node for node in self._top_level if node.operator == "Const" and node.name not in self._consumers)
        return [node.name for node in constants if nodes.element_type(node, 0) != "string"]

    def outline(self) -> Outline:
        count = parameters([*self._top_level, *self._library.nodes()])
        return Outline(listed(self._nodes.values(), self.outputs()), count, self.declared)

    def translate(self, g: Builder, feeds: Feeds, outputs: Sequence[str]) -> Sequence[Value]:
        if trained := {name: span for name in outputs if (span := self._trained_range(TensorName.parse(name)))}:
            g.graph.metadata.trained_ranges = trained
        return translate(g, self._nodes, self._library, self._readers, feeds, outputs)

    def _trained_range(self, tensor: TensorName) -> list[float] | None:
        """Returns the range of the FakeQuant node that reads a tensor. A cut at the tensor would lose it."""
        for node in (self._nodes[name] for name in self._consumers.get(tensor.node, ())):
            if node.inputs[:1] != (tensor,):
                continue
            if node.operator == "FakeQuantWithMinMaxArgs":
                ends = [node.attribute("min", -6.0), node.attribute("max", 6.0)]
            else:
                ends = list(map(self._scalar, node.inputs[1:])) if node.operator == "FakeQuantWithMinMaxVars" else []
            match ends:
                case [float(low), float(high)] if -math.inf < low < high < math.inf:
                    return [low, high]
        return None

    def _scalar(self, tensor: TensorName) -> float | None:
        """Returns a constant number, or a frozen variable's."""
        node = self._nodes.get(tensor.node)
        if node and node.operator in ("Identity", "ReadVariableOp") and node.inputs:
            node = self._nodes.get(node.inputs[0].node)
        if not node or node.operator != "Const" or "value" not in node.attributes:
            return None
        array = decode_tensor(node.attributes["value"].tensor)
        return float(array.item()) if array.size == 1 else None

    @cached_property
    def _consumers(self) -> dict[str, list[str]]:
        consumers = defaultdict(list)
        for node in self._nodes.values():
            for name, _ in node.inputs:
                consumers[name].append(node.name)
            for name in node.controls:
                consumers[name].append(node.name)
        return dict(consumers)

    def _is_loose_end(self, node: NodeDef) -> bool:
        if node.operator == "Identity" and node.inputs and node.inputs[0].node in self._nodes:
            return self._nodes[node.inputs[0].node].operator in ("Switch", "RefSwitch")
        return node.operator in (*PLACEHOLDERS, "Const") or bool(_LEFT_UNREAD.fullmatch(node.operator))


def _tensors_of(node: NodeDef) -> list[str]:
    if node.operator in _GIVES_NO_TENSOR:
        count = 0
    elif node.operator == "IdentityN":
        count = len(node.inputs)
    else:
        count = node.attribute("num_split" if "num_split" in node.attributes else "num") or 1
    return [node.name] if count == 1 else [str(TensorName(node.name, port)) for port in range(count)]
