"""What the quantizer is told of LiteRT's int8 kernels.

Only the operators that XNNPACK takes in int8 are quantized. The others run in float between a DEQUANTIZE and a
QUANTIZE, which keeps the graph in one part and avoids the built-in kernels that are wrong on some inputs.
"""

from modelbuild.graph import Node
from modelbuild.lowering.quantization_config import REARRANGING, SELECTING, QuantizationConfig, WeightType

LAYERS = frozenset({"Conv", "ConvTranspose", "Gemm"})
ARITHMETIC = frozenset({"Add", "Sub", "Mul"})
CLAMPS = frozenset({"Relu", "Clip"})
FIXED_PARAMS = {"Sigmoid": (1 / 256, 0), "Tanh": (1 / 128, 128)}
MAX_MULTIPLIER = 256  # XNNPACK fails to load a layer that reaches it
OPERATORS = frozenset(
    {*LAYERS, *ARITHMETIC, *CLAMPS, *FIXED_PARAMS, *REARRANGING, *SELECTING}
    | {"Concat", "Resize", "ReduceMean", "LeakyRelu", "FakeQuantize"}
)

_WEIGHTS = WeightType("int8", -127, 127, zero_point=0)


def _has_kernel(node: Node) -> bool:
    if node.op_type in FIXED_PARAMS:  # a score keeps its small values in float; a gate has no need of them
        return not node.result.is_graph_output() and all(
            each.op_type in ARITHMETIC | LAYERS for each in node.result.consumers
        )
    if node.op_type in LAYERS:
        return all(value.is_constant for value in node.operands[1:])
    return node.op_type in OPERATORS


CONFIG = QuantizationConfig(
    has_kernel=_has_kernel,
    per_tensor=_WEIGHTS,
    per_channel=dict.fromkeys(LAYERS, _WEIGHTS),
    max_multiplier=MAX_MULTIPLIER,
    always_controls_accuracy=True,
    fixed_params=FIXED_PARAMS,
    keeps_params=REARRANGING | SELECTING | CLAMPS | {"Resize"},
    saturates=LAYERS | ARITHMETIC,
    quantized_constants=ARITHMETIC | {"Concat", "Gather"},
    ties_tables=True,
)
