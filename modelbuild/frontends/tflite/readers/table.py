"""The table of LiteRT's readers, and what several of them need."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from modelbuild.base.errors import require_choice
from modelbuild.frontends.table import Readers
from modelbuild.frontends.tensorflow.readers.table import reads as tensorflow_readers
from modelbuild.graph import Builder, Value

Call: TypeAlias = Callable[..., Sequence[Value]]  # takes a subgraph's index, then its inputs

# What the scope adds: a function that inlines a subgraph, and the file's record of the node's tensors.
_FACTS = ("call", "input_tensors", "output_tensors")
# What the tensors already tell.
_REPEATED = ("in_data_type", "out_data_type", "quantized_bias_type", "values_count")
# How a kernel rounds inside, on its way to the same real numbers.
_KERNEL_HINTS = ("asymmetric_quantize_inputs", "pot_scale_int16")
_CLAMPS = {"RELU": (0.0, float("inf")), "RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0), "RELU_0_TO_1": (0.0, 1.0)}

reads = Readers(on_request=(*_FACTS, *_REPEATED, *_KERNEL_HINTS))


def as_tensorflow(g: Builder, op: str, *operands: Value | None, **attributes: Any) -> Value:
    """Applies a TensorFlow operator that has one result."""
    result: Value = tensorflow_readers.read(g, op, operands, attributes)[0]
    return result


def activated(g: Builder, x: Value, activation: str) -> Value:
    require_choice("fused_activation_function", activation, ("NONE", "TANH", *_CLAMPS))
    if activation not in _CLAMPS:
        return g.Tanh(x) if activation == "TANH" else x
    low, high = _CLAMPS[activation]
    if x.is_float:
        return g.Clip(x, low=low, high=high)
    return g.Max(x if activation == "RELU" else g.Min(x, int(high)), int(low))
