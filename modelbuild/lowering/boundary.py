"""Reshapes at a graph's inputs and outputs, which the manifest can do for free."""

from collections.abc import Callable

from modelbuild.graph import Graph, Value


def absorb_boundary_reshapes(graph: Graph, *, when: Callable[[Value], bool] = lambda _: True) -> None:
    """Declare each input or output that `when` picks in the shape that the graph reads or computes it in.

    It comes after the layout pass, since a manifest transposes first and reshapes second. State keeps its shape.
    """
    state = {*graph.state, *graph.state.values()}
    for index, value in enumerate(graph.feeds):
        reshape = value.sole_reader
        if reshape and reshape.op_type == "Reshape" and value.label not in state and when(value):
            if reshape.result.is_graph_output():
                continue
            fed = Value(reshape.result.dims, value.element, value.label)
            fed.moved = value.origin
            reshape.result.replace_all_uses_with(fed)
            graph.prune([reshape])
            graph.inputs[index] = fed
    for index, value in enumerate(graph.fetches):
        reshape = value.made_by("Reshape")
        if reshape and not value.uses() and value.label not in state and when(value):
            computed = reshape.operands[0]
            if computed.node is not None and not computed.is_graph_output():
                computed.name, computed.moved = value.label, value.origin
                graph.outputs[index] = computed
                graph.prune([reshape])
