"""Which operators a target takes, found by trying each on the target's own code."""

from collections.abc import Callable

from modelbuild.errors import ModelError
from modelbuild.graph import Graph
from modelbuild.graph.examples import example
from modelbuild.graph.table import OPERATORS


def support(lowered: Callable[[Graph], Graph]) -> dict[str, str]:
    """For each operator whose typical use `lowered` takes: "native" if it stays, "rewritten" if not."""
    table = {}
    for op in sorted(OPERATORS):
        if (graph := example(op)) is not None:
            try:
                table[op] = "native" if any(node.op_type == op for node in lowered(graph)) else "rewritten"
            except ModelError:
                continue
    return table
