"""Stopping NonMaxSuppression after the last box that anything reads.

PyTorch exports it with no limit, and then slices the first few hundred of thousands of possible results.
"""

import numpy as np

from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.graph.table import OPERATORS, OperatorKind

_MOST_FOLLOWED = 200  # nodes between the suppression and the slices
# How `selection.non_max_suppression` makes the rows and their count, as the role of each value on the way.
_UNPACKING = {
    ("result", "Max"): "rows",
    ("result", "Slice"): "column",
    ("column", "GreaterOrEqual"): "mask",
    ("mask", "Cast"): "mask",
    ("mask", "ReduceSum"): "count",
}


def stop_early(graph: Graph) -> None:
    """Lowers `max_boxes` where there is one class. The result keeps its shape, and every entry that is read."""
    for node in [node for node in graph if node.op_type == "NonMaxSuppression"]:
        most = node.attrs["max_boxes"]
        if node.result.dims[0] == most and 0 < (needed := _needed_boxes(node.result)) < most:
            g = Builder(graph, after=node)
            fewer = g.again(*node.operands, max_boxes=needed)
            g.replace(node.result, g.Pad(fewer, pads=(0, 0, most - needed, 0), value=-1))
            graph.prune([node])


def _needed_boxes(result: Value) -> int:
    """Follows the rows and their count to where each is cut short."""
    needed, everything = 0, result.dims[0]
    pending = [(result, "result")]
    for value, role in pending:  # which grows
        if value.is_graph_output() or len(pending) > _MOST_FOLLOWED:
            return everything
        for node, position in value.uses():
            use = {"rows": _use_of_rows, "count": _use_of_count}.get(role)
            outcome = use(node, position) if use else _UNPACKING.get((role, node.op_type))
            if outcome is None:
                return everything
            if isinstance(outcome, int):
                needed = max(needed, outcome)
            elif (node.result, outcome) not in pending:
                pending.append((node.result, outcome))
    return needed


def _use_of_count(node: Node, position: int) -> int | str | None:
    """Returns how many boxes a use needs, or the role of its result, or None if it may need them all."""
    op, other = node.op_type, node.operands[position - 1]
    if op in ("Cast", "Reshape") or (op == "Where" and node.result.size == 1):
        return "count"
    if op == "Min" and other.scalar is not None:
        return int(other.scalar)
    marks_real = op == "Less" and other.is_constant and np.array_equal(other.array, np.arange(other.size))
    return "rows" if marks_real and position == 1 else None


def _use_of_rows(node: Node, position: int) -> int | str | None:
    op, attrs, x, result = node.op_type, node.attrs, node.operands[position], node.result
    if op == "Slice" and attrs["axes"][0] == 0:
        return int(attrs["ends"][0]) if attrs["steps"][0] > 0 else None
    keeps_rows = {
        "Concat": attrs.get("axis") != 0,
        "Gather": (attrs.get("axis") == 0) == (position == 1),
        "Reshape": result.dims[:1] == x.dims[:1],
        "Slice": True,
    }
    is_elementwise = OPERATORS[op].kind is OperatorKind.ELEMENTWISE and result.rank == x.rank
    return "rows" if is_elementwise or keeps_rows.get(op) else None
