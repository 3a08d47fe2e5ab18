"""What a target's quantized kernels can do, as the quantizer needs to know it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import field

from modelbuild.base.frozen import frozen
from modelbuild.graph import Node
from modelbuild.graph.operators.elementwise import STEPS

# Operators whose results are elements of their first operand, or averages of such, and so fit its quantization range.
REARRANGING = frozenset(
    {"Identity", "Reshape", "Transpose", "Slice", "Split", "Gather", "Tile", "Pad", "SymmetricPad", "ChannelShuffle"}
    | {"DepthToSpace", "SpaceToDepth", "SpaceToBatch", "BatchToSpace"}
)
SELECTING = frozenset({"MaxPool", "ReduceMax", "ReduceMin"})
AVERAGING = frozenset({"AveragePool", "ReduceMean", "Resize"})

# Layers: operators that multiply their first operand by their second, where that is a constant.
WEIGHTED = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})


@frozen
class WeightType:
    """Describes the integers that stand for weights."""

    element: str = "uint8"
    low: int = 0
    high: int = 255
    zero_point: int | None = None  # None leaves it to the range
    pair_limit: int | None = None  # on the sum of weights 0 and 1, 2 and 3, ... of a channels-last dot product


@frozen
class QuantizationConfig:
    """Describes a target's kernels. Activations have per-tensor parameters, and biases are int32."""

    activations: str = "uint8"  # or "uint16". A target with int8 activations holds them as uint8, shifted by 128

    # Whether a node has a quantized kernel; the others run in float. It is asked before lowering too, and may say no to
    # whatever it does not know. None is for a runtime whose lowering leaves only nodes that have one.
    has_kernel: Callable[[Node], bool] | None = None
    has_float_kernel: Callable[[Node], bool] = lambda _: True
    float_type: str = "float32"  # or "float16": that the float kernels compute in
    always_controls_accuracy: bool = False  # of every model, and not only of transformers

    per_tensor: WeightType = WeightType()
    per_channel: Mapping[str, WeightType] = field(default_factory=dict)  # the layers with a scale for each output
    scale_spread: float = math.inf  # the most that a layer's largest weight scale may be, over its smallest
    max_multiplier: float = math.inf  # input scale * weight scale / output scale stays below it

    narrow_right_operand: bool = False  # whether a MatMul cuts a computed right operand to 8 bits, like weights
    fixed_params: Mapping[str, tuple[float, int]] = field(default_factory=dict)  # by operator: scale and zero point
    keeps_params: frozenset[str] = frozenset()  # operators whose results have their first operand's parameters
    own_range: frozenset[str] = frozenset()  # operators whose results never take a consumer's parameters
    saturates: frozenset[str] = frozenset()  # operators that do a following Relu or Clip by the ends of their range
    quantized_constants: frozenset[str] = frozenset()  # operators, other than layers, with quantized constant operands
    constant_types: Mapping[str, WeightType] = field(default_factory=dict)  # where those are not like activations
    ties_tables: bool = False  # whether a Gather in float can read the stored weights of a dense layer

    @property
    def can_mix(self) -> bool:
        """Whether any node, a layer included, can run in float between quantized ones."""
        return self.has_kernel is not None

    @property
    def steps(self) -> int:
        """The steps from an activation's lowest value to its highest."""
        return STEPS[self.activations]

    @property
    def fineness(self) -> int:
        """How many of an activation's steps make one step of uint8."""
        return self.steps // STEPS["uint8"]

    def constant_type(self, op: str) -> WeightType:
        return self.constant_types.get(op, WeightType(self.activations, 0, self.steps))
