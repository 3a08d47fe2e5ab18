"""What an Onnx artifact may hold: what onnxruntime computes rightly and, at an old opset, what Sentis does too."""

import math

from modelbuild.graph import Graph, Node
from modelbuild.lowering.legalization import lower_nodes
from modelbuild.lowering.non_finite import Risk, Risks
from modelbuild.lowering.onnx_rules import legalize_for_onnxruntime
from modelbuild.lowering.rewrites.activations import clip_by_min_max
from modelbuild.targets.onnx import sentis, sentis_types
from modelbuild.targets.onnx.spec import Options


def legalize(graph: Graph, options: Options) -> Graph:
    if not options.for_sentis:
        return legalize_for_onnxruntime(graph, options.opset)
    graph = legalize_for_onnxruntime(graph, options.opset, sentis.action_for)
    return sentis_types.in_sentis_types(graph, runtime=f"ONNX at opset {options.opset}")


def keep_infinities(graph: Graph) -> Graph:
    """Turns a one-sided Clip that an infinity can reach back into the Min or Max that it was fused from."""
    # ONNX's Clip takes a missing bound for the largest finite float, and so loses an infinity on that side.
    clips = [node for node in graph if _is_fused_open_clip(node)]
    if not clips:
        return graph
    risks = Risks(graph)
    exposed = [node for node in clips if risks[node.operands[0]] & (Risk.INFINITY | Risk.FROM_INPUT)]
    return lower_nodes(graph, dict.fromkeys(exposed, clip_by_min_max), runtime="ONNX")


def _is_fused_open_clip(node: Node) -> bool:
    is_open = node.op_type == "Clip" and math.inf in (-node.attrs["low"], node.attrs["high"])
    return is_open and all(source.operator != "Clip" for source in node.sources)
