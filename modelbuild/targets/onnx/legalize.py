"""What an Onnx artifact may hold: what onnxruntime computes rightly and, at an old opset, what Sentis does too."""

from modelbuild.graph import Graph
from modelbuild.lowering.onnx_rules import legalize_for_onnxruntime
from modelbuild.targets.onnx import sentis, sentis_types
from modelbuild.targets.onnx.spec import Options


def legalize(graph: Graph, options: Options) -> Graph:
    if not options.for_sentis:
        return legalize_for_onnxruntime(graph, options.opset)
    graph = legalize_for_onnxruntime(graph, options.opset, sentis.action_for)
    return sentis_types.in_sentis_types(graph, runtime=f"ONNX at opset {options.opset}")
