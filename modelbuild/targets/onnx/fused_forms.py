"""Spellings that onnxruntime fuses into one kernel as it loads a model, for what the opset has no operator for."""

import math

from modelbuild.graph import Builder, Graph, Value
from modelbuild.lowering.legalization import lower_nodes
from modelbuild.lowering.onnx_rules import INTRODUCED


def spell_for_fusion(graph: Graph, opset: int) -> Graph:
    split = [node for node in graph if node.op_type == "Gelu" and opset < INTRODUCED["Gelu"]]
    return lower_nodes(graph, dict.fromkeys(split, _gelu), runtime="ONNX")


def _gelu(g: Builder, x: Value, *, approximate: str) -> Value:
    if approximate == "tanh":
        odd = g.Tanh(g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), 0.044715)), math.sqrt(2 / math.pi)))
    else:
        odd = g.Erf(g.Div(x, math.sqrt(2)))
    return g.Mul(g.Mul(x, 0.5), g.Add(odd, 1.0))
