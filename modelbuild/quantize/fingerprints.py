"""Naming a tensor by how it is computed."""

import hashlib
import json

import numpy as np

from modelbuild.graph import Graph, Value

_DIGITS = 16


def fingerprints(graph: Graph) -> dict[Value, str]:
    """Digests, for each tensor, the inputs, operators and weights that lead to it.

    Inner names, the order of the nodes and the bytes of the graph's file have no part in it. Locks hold these digests,
    so the recipe may never change.
    """
    digests = {value: _digest("input", value.label, value.dims, value.element.name) for value in graph.feeds}
    constants: dict[Value, str] = {}
    for node in graph:
        constants |= {value: _content(value) for value in node.operands if value.is_constant and value not in constants}
        operands = [constants.get(value) or digests[value] for value in node.operands]
        for index, value in enumerate(node.results):
            digests[value] = _digest(node.op_type, sorted(node.attrs.items()), operands, index)
    return digests


def _content(constant: Value) -> str:
    array = np.ascontiguousarray(constant.array, constant.element.newbyteorder("<"))
    return _digest(constant.dims, constant.element.name, hashlib.sha256(array.data).hexdigest())


def _digest(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:_DIGITS]
