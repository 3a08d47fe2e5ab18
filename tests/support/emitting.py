"""A target's step for one graph, called in this process."""

from modelbuild.stages import emit


def emit_graph(*, graph, layers, preprocess=None, input_ranges=None, **others):
    model = {"signature": None, "preprocess": preprocess, "input_ranges": input_ranges}
    return emit.run(graphs=[graph], layers=[layers], models=[model], **others)
