"""Which nodes run in uint8, and which stay in float."""

from collections.abc import Container, Sequence
from fnmatch import fnmatchcase

from modelbuild.base.errors import ModelError, listing
from modelbuild.base.mentions import mention
from modelbuild.graph import Graph, Node
from modelbuild.lowering.quantization_config import WEIGHTED, QuantizationConfig
from modelbuild.quantize.fallback.transformers import is_embedding
from modelbuild.quantize.tensor_statistics import StatisticsByValue


def named_nodes(graph: Graph, patterns: Sequence[str]) -> set[Node]:
    """Returns the nodes that came from a source node, or that make a source tensor, of one of these names."""
    return {node for node in graph if any(_is_named(node, pattern) for pattern in patterns)}


def name_of(layer: Node) -> str:
    """Returns a name by which `named_nodes` finds a layer."""
    return layer.sources[0].name if layer.sources else layer.result.label


def check_names(graph: Graph, patterns: Sequence[str]) -> None:
    if unknown := [pattern for pattern in patterns if not any(_is_named(node, pattern) for node in graph)]:
        layers = [name_of(node) for node in graph if node.op_type in WEIGHTED]
        named = f"{mention('float_layers')} names the unknown {listing(unknown)}"
        raise ModelError(f"{named}. The layers are {listing(layers)}.")


def unbounded(stats: StatisticsByValue) -> set[Node]:
    """Returns the nodes that read or write a float tensor of unknown range."""
    values = [value for value, entry in stats.items() if value.is_float and not entry.is_bounded]
    return {node for value in values for node in (value.producer, *value.consumers) if node is not None}


def uint8_nodes(graph: Graph, config: QuantizationConfig, in_float: Container[Node]) -> set[Node]:
    """Returns the nodes with a kernel, except stretches between float nodes that hold no layer and so gain nothing."""
    nodes = [node for node in graph if any(value.is_float for value in (*node.operands, *node.results))]
    if config.has_kernel is None:
        return {node for node in nodes if node not in in_float or not config.has_float_kernel(node)}
    able = {n for n in nodes if n.op_type == "FakeQuantize" or (n not in in_float and config.has_kernel(n))}
    if len(able) == len(nodes):
        return able
    pending = [node for node in able if node.op_type in WEIGHTED or is_embedding(node)]
    reached = set(pending)
    while pending:
        node = pending.pop()
        neighbours = [value.producer for value in node.operands] + [
            n for value in node.results for n in value.consumers
        ]
        found = [neighbour for neighbour in neighbours if neighbour is not None and neighbour in able]
        pending += [neighbour for neighbour in found if neighbour not in reached]
        reached.update(found)
    return reached


def _is_named(node: Node, pattern: str) -> bool:
    names = [source.name for source in node.sources] + [v.label for v in node.results if not v.is_anonymous]
    pattern = pattern.removesuffix(":0")
    return any(name == pattern or fnmatchcase(name, pattern) for name in (name.removesuffix(":0") for name in names))
