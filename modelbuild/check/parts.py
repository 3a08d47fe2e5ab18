"""What a model's outputs are made of: the tensors that were joined into each, and which of them are probabilities."""

from typing import NamedTuple

import numpy as np

from modelbuild.base.arrays import Array, Arrays
from modelbuild.graph import Graph, Value, folding
from modelbuild.graph.shapes import at_batch

_REARRANGING = ("Concat", "Slice", "Split", "Transpose")
_KEEPING_ORDER = ("Cast", "FakeQuantize", "Identity", "Reshape")
_PROBABILITIES = ("HardSigmoid", "Sigmoid", "Softmax")


class Parts(NamedTuple):
    """Two arrays for each output, in its shape at batch 1."""

    numbers: Arrays  # equal for the elements of one part
    probabilities: Arrays  # true for an element that is one


def parts_of(graph: Graph) -> Parts:
    moved = _only_moved(graph)
    makers: list[Value] = []
    numbers: dict[Value, Array] = {}

    def numbered(value: Value) -> Array:
        if value not in numbers:
            numbers[value] = np.broadcast_to(np.int32(len(makers)), at_batch(value.dims, 1))
            makers.append(value)
        return numbers[value]

    for node in (node for node in graph if not moved.isdisjoint(node.results)):
        operands = list(map(numbered, node.operands))
        if node.op_type in _REARRANGING:
            numbers.update(zip(node.results, folding.evaluate(node.op_type, operands, node.attrs), strict=True))
        else:
            numbers[node.result] = operands[0].reshape(at_batch(node.result.dims, 1))
    found = {value.label: numbered(value) for value in graph.fetches}
    is_probability = np.array([value.made_by(*_PROBABILITIES) is not None for value in makers])
    return Parts(found, {name: np.asarray(is_probability[array]) for name, array in found.items()})


def _only_moved(graph: Graph) -> set[Value]:
    """Finds the outputs, and the values before them, whose nodes only move elements."""
    found: set[Value] = set()
    pending = list(graph.fetches)
    while pending:
        value = pending.pop()
        if value not in found and (node := value.made_by(*_REARRANGING, *_KEEPING_ORDER)) is not None:
            found.add(value)
            pending += node.operands
    return found
