"""The part of a graph that is a transformer, where 8 bits suit only the layers and the embedding tables.

Its residual streams have outliers, its attention has masks and many small probabilities, and its normalisations magnify
whatever was rounded before them. All that takes little time beside the layers, so it stays in float.
"""

from collections.abc import Set

from modelbuild.graph import Graph, Node, Value
from modelbuild.graph.table import OPERATORS, OperatorKind
from modelbuild.lowering.quantization_config import REARRANGING, QuantizationConfig
from modelbuild.quantize.elementwise import variables
from modelbuild.quantize.fallback.analysis import is_quantized_by_the_source
from modelbuild.quantize.layers import WeightedLayer

_LEAST_EMBEDDING = 1 << 14  # elements. A smaller table would save few bytes, and often holds exact numbers


def transformer_nodes(graph: Graph) -> set[Node]:
    """Returns all that lies before or after an attention or a normalisation, as far as the nearest convolutions."""
    nodes: set[Node] = set()
    for node in graph:
        follows = any(value.producer in nodes for value in node.operands if value.is_float)
        if _is_attention(node) or _is_normalisation(node) or (follows and not _is_spatial(node)):
            nodes.add(node)
    for node in reversed(list(iter(graph))) if nodes else ():
        producers = (value.producer for value in node.operands if value.is_float and node in nodes)
        nodes.update(producer for producer in producers if producer and not _ends_convolutions(producer))
    return nodes


def between_layers(transformer: Set[Node], config: QuantizationConfig) -> set[Node]:
    """Returns those of a transformer's nodes that run in float. With 16 bits there is no need for any to."""
    if not config.can_mix or config.fineness > 1:
        return set()
    return {node for node in transformer if not is_layer(node) and not is_quantized_by_the_source(node)}


def after_lowering(graph: Graph, names: Set[str], known: Set[str]) -> set[Node]:
    """Returns the nodes that now compute the tensors of these `names`. `known` are all the names before lowering."""
    nodes: set[Node] = set()

    def is_wanted(value: Value) -> bool:
        return value.label in names or (value.label not in known and not nodes.isdisjoint(value.consumers))

    for node in reversed(list(iter(graph))) if names else ():
        if any(map(is_wanted, node.results)) and not is_layer(node):
            nodes.add(node)
    return nodes


def is_layer(node: Node) -> bool:
    """Tells whether a node has weights: it is a dense layer, a convolution or an embedding."""
    return is_embedding(node) or WeightedLayer.of(node) is not None


def is_embedding(node: Node) -> bool:
    """Tells whether a node looks up rows of a large table. Rotary positions do so too, but then only multiply."""
    table = node.operands[0]
    if node.op_type != "Gather" or not (table.is_constant and table.is_float) or table.size < _LEAST_EMBEDDING:
        return False
    return any(reader.op_type != "Mul" or len(variables(reader)) == 1 for reader in _readers(node.result))


def _readers(value: Value) -> list[Node]:
    """Returns the nodes that compute with a tensor's elements, wherever those are moved first."""
    readers, pending, seen = [], [value], set[Node]()
    while pending:
        for node in set(pending.pop().consumers) - seen:
            seen.add(node)
            if node.op_type in REARRANGING | {"Concat"}:
                pending += node.results
            else:
                readers.append(node)
    return readers


def _is_spatial(node: Node) -> bool:
    return OPERATORS[node.op_type].kind is OperatorKind.SPATIAL


def _ends_convolutions(node: Node) -> bool:
    """Tells whether a node is a convolution or a pool, or the activation or the global pool after one."""
    is_on_images = node.result.rank == 4 and node.op_type in ("Relu", "Clip", "ReduceMean", "FakeQuantize")
    return is_on_images or _is_spatial(node)


def _is_attention(node: Node) -> bool:
    """Tells whether a node is a Softmax whose probabilities weigh computed values."""
    if node.op_type != "Softmax":
        return False
    readers = _readers(node.result)
    guarded = (reader.result for reader in readers if reader.op_type in ("Mul", "Where"))  # by a mask, or against NaN
    readers += [reader for value in guarded for reader in _readers(value)]
    return any(reader.op_type == "MatMul" and len(variables(reader)) > 1 for reader in readers)


def _is_normalisation(node: Node) -> bool:
    """Tells whether a node is a layer norm, or takes the mean of the squares for an RMS norm."""
    if node.op_type == "ReduceMean" and node.attrs["axes"] == (node.result.rank - 1,):
        square = node.operands[0].made_by("Mul")
        return square is not None and square.operands[0] is square.operands[1]
    return node.op_type == "LayerNormalization"
