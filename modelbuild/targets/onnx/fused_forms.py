"""Spellings that onnxruntime fuses into one kernel as it loads a model, for what the opset has no operator for."""

import math

from modelbuild.graph import Builder, Graph, Value
from modelbuild.graph.patterns import Scalar, Wildcard, op
from modelbuild.graph.rules import apply_rules, fuses
from modelbuild.lowering.legalization import lower_nodes
from modelbuild.lowering.onnx_rules import first_opset
from modelbuild.targets.onnx.spec import USUAL_OPSET

_x = Wildcard("x")
_root = op.Sqrt(op.Add(op.ReduceMean(op.Mul(_x, _x), axes=Wildcard("axes")), Scalar("epsilon")))


def spell_for_fusion(graph: Graph, opset: int) -> Graph:
    if opset >= USUAL_OPSET:  # an older one is for Sentis
        apply_rules(graph, [_rms_normalization])
    split = [node for node in graph if node.op_type == "Gelu" and opset < first_opset(node)]
    return lower_nodes(graph, dict.fromkeys(split, _gelu), runtime="ONNX")


def _gelu(g: Builder, x: Value, *, approximate: str) -> Value:
    if approximate == "tanh":
        odd = g.Tanh(g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), 0.044715)), math.sqrt(2 / math.pi)))
    else:
        odd = g.Erf(g.Div(x, math.sqrt(2)))
    return g.Mul(g.Mul(x, 0.5), g.Add(odd, 1.0))


@fuses(op.Mul(op.Div(_x, _root) | op.Mul(_x, op.Reciprocal(_root)), Wildcard("scale")))
def _rms_normalization(g: Builder, x: Value, scale: Value, axes: tuple[int, ...], epsilon: float) -> Value | None:
    if axes != (x.rank - 1,) or scale.dims != x.dims[-1:]:
        return None
    return g.Mul(g.Div(x, g.Sqrt(g.Add(g.ReduceMean(g.Pow(x, 2.0), axes=axes), epsilon))), scale)
