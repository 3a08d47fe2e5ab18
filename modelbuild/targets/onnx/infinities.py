"""ONNX's Clip takes a bound that is left out for the largest finite float, and so loses an infinity on that side."""

import math

from modelbuild.graph import Graph, Node
from modelbuild.lowering.legalization import lower_nodes
from modelbuild.lowering.non_finite import Risk, Risks
from modelbuild.lowering.rewrites.activations import clip_by_min_max


def keep_infinities(graph: Graph) -> Graph:
    """Turn a one-sided Clip that an infinity can reach back into the Min or Max that it was fused from."""
    clips = [node for node in graph if _is_fused_open_clip(node)]
    if not clips:
        return graph
    risks = Risks(graph)
    exposed = [node for node in clips if risks[node.operands[0]] & (Risk.INFINITY | Risk.FROM_INPUT)]
    return lower_nodes(graph, dict.fromkeys(exposed, clip_by_min_max), runtime="ONNX")


def _is_fused_open_clip(node: Node) -> bool:
    is_open = node.op_type == "Clip" and math.inf in (-node.attrs["low"], node.attrs["high"])
    return is_open and all(source.operator != "Clip" for source in node.sources)
