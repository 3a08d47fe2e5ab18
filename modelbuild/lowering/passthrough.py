"""Inputs that are also outputs, on a runtime where the two need different names."""

from modelbuild.graph import Builder, Graph, Source


def copy_returned_inputs(graph: Graph) -> dict[str, str]:
    """Copies each input that is also an output under a new name. Returns the source's name for each new name."""
    g, renamed = Builder(graph), {}
    for value in list(graph.fetches):
        if value.producer is None:
            taken = {each.label for each in graph.feeds} | {each.label for node in graph for each in node.results}
            name = f"{value.label}_out"
            while name in taken:
                name += "_"
            g.sources = (Source(value.label, "Identity"),)
            copy = g.restore("Identity", [value], {}).result
            copy.name, renamed[name] = name, value.label
            graph.replace_output(value, copy)
            graph.state = {fed: name if made == value.label else made for fed, made in graph.state.items()}
    return renamed
