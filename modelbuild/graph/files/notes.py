"""A core graph as JSON that names its constants. An intermediate file is read from this note, not its ONNX nodes."""

import json
from typing import Any

import numpy as np

from modelbuild.base.arrays import Arrays
from modelbuild.graph.builder import Builder
from modelbuild.graph.encoding import Encoding
from modelbuild.graph.files.constants import Constants
from modelbuild.graph.quant_params import QuantParams
from modelbuild.graph.structure import Graph, GraphMetadata, Node, Origin, Source
from modelbuild.graph.table import Signature

KEY = "modelbuild"  # among the model's `metadata_props`


def note_of(graph: Graph, constants: Constants) -> str:
    """Describes a graph, and adds to `constants` those that they lack."""
    names = constants.names

    def listed(node: Node) -> list[Any]:
        stem = node.result.label
        operands = [
            value.name if value.content is None else names.get(value) or constants.add(value, f"{stem}:{index}")
            for index, value in enumerate(node.operands)
        ]
        results = [(value.name, value.dims, value.element.str, value.moved) for value in node.results]
        return [node.op_type, operands, results, node.attrs, node.sources]

    nodes = list(map(listed, graph))
    note = {
        "state": graph.state,
        "metadata": vars(graph.metadata),
        "inputs": [(value.name, value.dims, value.element.str) for value in graph.feeds],
        "outputs": [value.name for value in graph.fetches],
        "nodes": nodes,
        "quantized": {
            name: [*constants.quantized[name], params.axis]
            for value, name in names.items()
            if (params := value.quant_params)
        },
        "encodings": {
            name: [code.element, *constants.params(code, name), code.blocks, code.dynamic]
            for value, name in names.items()
            if (code := value.encoding)
        },
    }
    return json.dumps(note, separators=(",", ":"), check_circular=False)


def graph_of(text: str, stored: Arrays) -> Graph:
    """Rebuilds the graph that `note_of` described. Its nodes were checked when they were first made."""
    note, g = json.loads(text), Builder()
    g.graph.state, g.graph.metadata = note["state"], GraphMetadata(**note["metadata"])
    values = {name: g.input(name, dims, element) for name, dims, element in note["inputs"]}
    for name, (codes, scale, zero_point, axis) in note["quantized"].items():
        params = QuantParams(stored[scale], stored[zero_point], axis)
        values[name] = g.constant(params.dequantize(stored[codes]), quant_params=params)
    for _, _, results, *_ in note["nodes"]:
        for name, *_ in results:
            g.graph.reserve_name(name)
    for op, names, results, attrs, sources in note["nodes"]:
        operands = [values.get(name) or values.setdefault(name, g.constant(stored[name])) for name in names]
        types = [(tuple(dims), np.dtype(element)) for _, dims, element, _ in results]
        g.sources = tuple(map(Source._make, sources))
        node = g.insert(op, operands, Signature(types, {name: _frozen(value) for name, value in attrs.items()}))
        for value, (name, _, _, moved) in zip(node.results, results, strict=True):
            value.name, value.moved = name, moved and Origin(*_frozen(moved))
            values[name] = value
    for name, (element, scale, zero_point, blocks, dynamic) in note["encodings"].items():
        values[name].encoding = Encoding(element, stored[scale], stored[zero_point], tuple(blocks), dynamic)
    for name in note["outputs"]:
        g.graph.add_output(values[name])
    return g.graph


def _frozen(value: Any) -> Any:
    """Turns JSON's lists back into tuples."""
    if type(value) is not list:
        return value
    return tuple(map(_frozen, value) if list in map(type, value) else value)
