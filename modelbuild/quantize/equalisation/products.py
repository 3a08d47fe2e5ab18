"""Products with 1, where uint8 meets float and before a Concat, so that a gain can begin or end there.

No gain passes a HardSwish or leaves by an output. But in float it can be taken out again at no cost in accuracy, and
a per-tensor MobileNetV3 is usable only so. Each product costs time, so only those that lower the noise are kept.
"""

from collections.abc import Set

import numpy as np

from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.lowering.per_tensor import FEWEST_STEPS
from modelbuild.lowering.quantization_config import QuantizationConfig
from modelbuild.quantize.equalisation.ties import PINNED, Ties
from modelbuild.quantize.exact import along
from modelbuild.quantize.tensor_statistics import TensorStatistics


def add_at_borders(
    graph: Graph, stats: dict[Value, TensorStatistics], config: QuantizationConfig, uint8: Set[Node], fixed: Set[Node]
) -> list[Node]:
    """Puts a product between each tensor and its consumers on the other side, and gives its result statistics."""
    products = []
    for value in [value for node in graph if node not in fixed for value in node.results]:
        assert value.producer is not None
        is_uint8 = value.producer in uint8
        crossing = [use for use in value.uses() if (use.node in uint8) != is_uint8]
        leaves = is_uint8 and value.is_graph_output()
        has_channels = value.is_float and value.rank in (2, 4) and stats[value].dims == along(1, value.dims)
        if not (crossing or leaves) or not has_channels or value.dims[1] == 1:
            continue
        g = Builder(graph, after=value.producer)
        product = g.restore("Mul", [value, g.constant(np.ones(along(1, value.dims)))], {})
        if config.has_kernel is None or config.has_kernel(product):
            graph.prune([product])
            continue
        for consumer, index in crossing:
            consumer.replace_input_with(index, product.result)
        if leaves:
            graph.replace_output(value, product.result)
            product.result.name, value.name = value.name, product.result.name
        stats[product.result] = stats[value]
        products.append(product)
    return products


def remove_product(graph: Graph, stats: dict[Value, TensorStatistics], product: Node) -> None:
    value, result = product.operands[0], product.result
    if result.is_graph_output():
        value.name = result.name
    graph.replace(result, value)
    del stats[result]
    graph.prune([product])


def add_before_joins(graph: Graph, stats: dict[Value, TensorStatistics], uint8: Set[Node]) -> list[Node]:
    """Lets the quiet part of a Concat take a gain although nothing before it can, as with inputs in unlike units."""
    quiet = [
        (node, index)
        for node in graph
        if node.op_type == "Concat" and node.attrs["axis"] == 1 and node.result.dims[1] > 0 and node in uint8
        for index, part in enumerate(node.operands)
        if not part.is_constant and 0 < stats[part].width * FEWEST_STEPS < stats[node.result].width
    ]
    if not quiet:
        return []
    ties, products = Ties(graph, stats), []
    for node, index in quiet:
        part = node.operands[index]
        if (ties[part] == PINNED).all():
            ones = Builder.constant(np.ones(along(1, part.dims)))
            product = Builder(graph, after=node).restore("Mul", [part, ones], {})
            graph.move_before(node, product)
            node.replace_input_with(index, product.result)
            stats[product.result] = stats[part].pooled(ones.dims)
            products.append(product)
    return products
