"""What an Onnx artifact may hold: what onnxruntime computes rightly and, at an old opset, what Sentis does too.

The QDQ form is the one that onnxruntime and Qualcomm's processors share.
"""

import math

from modelbuild.graph import Graph, Node
from modelbuild.graph.operators.elementwise import COMPARISONS
from modelbuild.graph.table import RANDOM
from modelbuild.lowering.legalization import lower_nodes
from modelbuild.lowering.non_finite import Risk, Risks
from modelbuild.lowering.onnx_rules import INTRODUCED, legalize_for_onnxruntime
from modelbuild.lowering.quantization_config import REARRANGING, SELECTING, WEIGHTED, QuantizationConfig, WeightType
from modelbuild.lowering.rewrites.activations import clip_by_min_max
from modelbuild.targets.onnx import htp, htp_qdq, sentis, sentis_types
from modelbuild.targets.onnx.fused_forms import spell_for_fusion
from modelbuild.targets.onnx.opset import opset_for
from modelbuild.targets.onnx.spec import Options

# Per-channel weights must be int8 for Qualcomm. An x86 CPU without VNNI adds each two products of uint8 and int8 in
# 16 bits, with saturation, which cannot happen while those two weights add up to no more than 128.
_SIGNED = WeightType("int8", -127, 127, zero_point=0, pair_limit=128)

# Recurrent layers have no QDQ form. The others jump at thresholds, or span more than 256 levels can hold.
IN_FLOAT = frozenset(
    {"LSTM", "GRU", "Cast", "Where", "Floor", "Ceil", "Round", "Sign", "Log", "Exp", "Reciprocal", "Div", "Pow", "Sqrt"}
    | {"Tan", "TopK", "NonMaxSuppression", "GridSample", "RoiAlign", "DeformConv", *COMPARISONS, *RANDOM}
)


def legalize(graph: Graph, options: Options) -> Graph:
    """Legalizes a graph to be written in float, or to be quantized."""
    opset = opset_for(graph, options)
    if options.precision.needs_calibration:
        # What an older opset lacks is split only between its FakeQuantize nodes, where runtimes fuse it again.
        return legalize_for_onnxruntime(graph, max(opset, INTRODUCED["Gelu"]), htp.action_for, htp.without_erf)
    if not options.for_sentis:
        return legalize_for_onnxruntime(graph, opset)
    graph = legalize_for_onnxruntime(graph, opset, sentis.action_for)
    return sentis_types.in_sentis_types(graph, runtime=f"ONNX at opset {opset}")


def legalize_qdq(graph: Graph, opset: int) -> Graph:
    """Legalizes a quantized graph to be written."""
    return htp_qdq.settle(legalize_for_onnxruntime(spell_for_fusion(graph, opset), opset, htp.action_for))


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


def quantization_config(options: Options) -> QuantizationConfig:
    return QuantizationConfig(
        has_kernel=_has_kernel,
        per_channel=dict.fromkeys(WEIGHTED, _SIGNED) if options.per_channel else {},
        keeps_params=REARRANGING | SELECTING | {"Resize"},
        # The HTP takes its zero point for 0, and onnxruntime rounds 1 / scale down, which biases it at a coarse scale.
        own_range=frozenset({"Softmax"}),
        saturates=WEIGHTED | {"Add", "Sub", "Mul", "BatchNormalization", "InstanceNormalization"},
        quantized_constants=frozenset({"Add", "Sub", "Mul", "Div", "Min", "Max", "Concat", "Gather", "PRelu"}),
        ties_tables=True,
    )


def _has_kernel(node: Node) -> bool:
    return node.op_type not in IN_FLOAT or (node.op_type == "Div" and node.operands[1].is_constant)
