"""The QDQ form that onnxruntime and Qualcomm's processors share."""

from modelbuild.graph import Node
from modelbuild.graph.operators.elementwise import COMPARISONS
from modelbuild.graph.table import RANDOM
from modelbuild.lowering.quantization_config import REARRANGING, SELECTING, WEIGHTED, QuantizationConfig, WeightType
from modelbuild.targets.onnx.spec import Options

# Per-channel weights must be int8 for Qualcomm. An x86 CPU without VNNI adds each two products of uint8 and int8 in
# 16 bits, with saturation, which cannot happen while those two weights add up to no more than 128.
_SIGNED = WeightType("int8", -127, 127, zero_point=0, pair_limit=128)

# Recurrent layers have no QDQ form. The others jump at thresholds, or span more than 256 levels can hold.
IN_FLOAT = frozenset(
    {"LSTM", "GRU", "Cast", "Where", "Floor", "Ceil", "Round", "Sign", "Log", "Exp", "Reciprocal", "Div", "Pow", "Sqrt"}
    | {*COMPARISONS, *RANDOM}
)


def quantization_config(options: Options) -> QuantizationConfig:
    return QuantizationConfig(
        has_kernel=_has_kernel,
        per_channel=dict.fromkeys(WEIGHTED, _SIGNED) if options.per_channel else {},
        keeps_params=REARRANGING | SELECTING | {"Resize"},
        saturates=WEIGHTED | {"Add", "Sub", "Mul", "BatchNormalization", "InstanceNormalization"},
        quantized_constants=frozenset({"Add", "Sub", "Mul", "Div", "Min", "Max", "Concat", "Gather", "PRelu"}),
    )


def _has_kernel(node: Node) -> bool:
    return node.op_type not in IN_FLOAT or (node.op_type == "Div" and node.operands[1].is_constant)
