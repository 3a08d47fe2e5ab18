"""Products with 1 where uint8 meets float, so that a gain can end there.

No gain passes a HardSwish or leaves by an output. But in float it can be taken out again at no cost in accuracy, and
a per-tensor MobileNetV3 is usable only so. Each product costs time, so only those that lower the noise are kept.
"""

from collections.abc import Set

import numpy as np

from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.lowering.quantization_config import QuantizationConfig
from modelbuild.quantize.exact import along
from modelbuild.quantize.tensor_statistics import TensorStatistics


def add_products(
    graph: Graph, stats: dict[Value, TensorStatistics], config: QuantizationConfig, uint8: Set[Node]
) -> list[Node]:
    """Put a product between each tensor and its readers on the other side, and give its result a profile."""
    products = []
    for value in [value for node in graph for value in node.results]:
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
