"""Copying a graph, for work that must leave the original as it is."""

from copy import copy

from modelbuild.graph.structure import Graph, Node, Value


def copied(graph: Graph) -> Graph:
    """Returns a graph with nodes and values of its own. It shares the constants' arrays, which nothing changes."""
    twin, values = graph.emptied(), dict[Value, Value]()

    def counterpart(value: Value) -> Value:
        if value not in values:
            values[value] = new = copy(value)
            new.derived, new.notes, new._uses, new._is_output = {}, dict(value.notes), {}, False
        return values[value]

    twin.feeds = list(map(counterpart, graph.feeds))
    for node in graph:
        results = list(map(counterpart, node.results))
        twin.append(Node(node.op_type, map(counterpart, node.operands), results, dict(node.attrs), node.sources))
    for value in graph.fetches:
        twin.add_output(counterpart(value))
    return twin
