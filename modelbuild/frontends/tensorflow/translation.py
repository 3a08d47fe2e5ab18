"""One translation of a GraphDef's nodes into the core graph."""

from collections.abc import Mapping, Sequence
from typing import Any

from modelbuild.base.arrays import Array
from modelbuild.base.errors import Fault, ModelError, unsupported
from modelbuild.frontends.source import Feeds, unreadable
from modelbuild.frontends.table import Readers
from modelbuild.frontends.tensorflow.attributes import decode_attribute
from modelbuild.frontends.tensorflow.flow import Failed, Flow, faults
from modelbuild.frontends.tensorflow.nodes import VARIABLES, Library, NodeDef, TensorName
from modelbuild.frontends.tensorflow.readers.table import Complex, reads_complex
from modelbuild.graph import Builder, Source, Value

_UNFROZEN = "the node is a variable, and a GraphDef does not hold its value"


def translate(
    g: Builder, nodes: Mapping[str, NodeDef], library: Library, readers: Readers, feeds: Feeds, outputs: Sequence[str]
) -> list[Value]:
    """Returns the values of `outputs`. Raises one error for all the nodes that they need and that cannot be read."""
    flow = Flow(nodes, library, _Fed(feeds, nodes), _NodeReader(g, readers))
    results = [flow.evaluate(TensorName.parse(name)) for name in outputs]
    found = faults([result for result in results if isinstance(result, Failed)])
    if any(fault.reason == _UNFROZEN for fault in found):
        hint = "Give a SavedModel's folder, or freeze the graph with its checkpoint: convert_variables_to_constants."
        raise unsupported("the graph is not frozen", found, hint)
    for name, result in zip(outputs, results, strict=True):
        if not isinstance(result, Value | Failed):
            found.append(Fault(name, nodes[TensorName.parse(name).node].operator, "the output is a list or is complex"))
    if found:
        raise unreadable(found)
    return results


class _Fed:
    """Gives the feeds in the form that `Flow` asks for."""

    def __init__(self, feeds: Feeds, nodes: Mapping[str, NodeDef]) -> None:
        self._feeds, self._nodes = feeds, nodes

    def __contains__(self, tensor: TensorName) -> bool:
        return str(tensor) in self._feeds

    def __getitem__(self, tensor: TensorName) -> Value | Failed:
        try:
            return self._feeds[str(tensor)]
        except ModelError as error:
            return Failed(Fault(str(tensor), self._nodes[tensor.node].operator, str(error)))


class _NodeReader:
    """Hands each node to its reader."""

    def __init__(self, g: Builder, readers: Readers) -> None:
        self._g, self._readers = g, readers
        self._folded: dict[tuple[object, ...], Sequence[Any]] = {}

    def read(self, node: NodeDef, operands: Sequence[Any], *, is_nested: bool) -> Sequence[Any]:
        if is_nested:
            return self._read_once(node, operands)
        results = self._read(node, operands)
        for port, result in enumerate(results):
            if isinstance(result, Value) and result.producer:
                self._g.name(result, str(TensorName(node.name, port)))
        return results

    def objection(self, node: NodeDef) -> str | None:
        return _UNFROZEN if node.operator in VARIABLES else self._readers.objection(node.operator, node.attributes)

    def constant(self, operand: Any) -> Array | None:
        return operand.array if isinstance(operand, Value) and operand.is_constant else None

    def _read_once(self, node: NodeDef, operands: Sequence[Any]) -> Sequence[Any]:
        """Reads a loop's node. Its iterations share what comes from constants, so that no weight is stored twice."""
        if any(self.constant(operand) is None for operand in operands):
            return self._read(node, operands)
        key = (id(node), *operands)
        results = self._folded.get(key) or self._read(node, operands)
        if all(self.constant(result) is not None for result in results):  # a random draw is not
            self._folded[key] = results
        return results

    def _read(self, node: NodeDef, operands: Sequence[Any]) -> Sequence[Any]:
        if node.operator in VARIABLES:
            raise ModelError(_UNFROZEN)
        self._g.sources = (Source(node.name, node.operator),)
        is_complex = Complex in map(type, operands) and node.operator in reads_complex
        readers = reads_complex if is_complex else self._readers
        return readers.read(self._g, node.operator, operands, node.attributes, decode_attribute)
