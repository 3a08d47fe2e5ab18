"""Folding what the builder leaves in the graph although it is constant."""

from modelbuild.graph import Builder, Graph, Value
from modelbuild.lowering.rewrites.resizing import resize_by_gather

_MOST_ENLARGED = 2**20  # elements, past which storing the result would cost more than computing it


def fold_resized_constants(graph: Graph) -> None:
    """Folds each Resize of a constant and all that follows from it, such as DETR's encoding of positions."""
    folded: set[Value] = set()
    for node in list(graph):
        g, x = Builder(graph, after=node), node.operands[0]
        if node.op_type == "Resize" and x.is_constant and node.result.size <= max(x.size, _MOST_ENLARGED):
            results = [resize_by_gather(g, x, **node.attrs)]
        elif not folded.isdisjoint(node.operands):
            results = list(g.repeat(node, *node.operands))
        else:
            continue
        folded.update(value for value in results if value.is_constant)
        for old, new in zip(node.results, results, strict=True):
            g.replace(old, new)
    graph.prune()
