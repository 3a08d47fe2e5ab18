"""Products with 1 before a Concat, so that a quiet part can take a gain although nothing before it can."""

from collections.abc import Set

import numpy as np

from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.lowering.per_tensor import FEWEST_STEPS
from modelbuild.quantize.equalisation.ties import PINNED, Ties
from modelbuild.quantize.exact import along
from modelbuild.quantize.tensor_statistics import TensorStatistics


def add_products(graph: Graph, stats: dict[Value, TensorStatistics], uint8: Set[Node]) -> list[Node]:
    """Puts one before each such part, as when two inputs in unlike units are joined for a layer. Returns them."""
    quiet = [
        (node, index)
        for node in graph
        if node.op_type == "Concat" and node.attrs["axis"] == 1 and node in uint8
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
