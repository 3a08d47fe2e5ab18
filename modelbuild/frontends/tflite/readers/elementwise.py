"""Arithmetic, activations and changes of type."""

from collections.abc import Sequence

import numpy as np

from modelbuild.base.errors import require
from modelbuild.formats.tflite.model import Tensor
from modelbuild.frontends.tflite.readers.table import activated, as_tensorflow, reads
from modelbuild.frontends.tflite.tensors import is_quantized, params
from modelbuild.graph import Builder, Value
from modelbuild.graph.shapes import normal_axis

_LEAST_NORM = 1e-6

reads.allow_padding(
    *("ADD", "CAST", "DEQUANTIZE", "DIV", "GELU", "HARD_SWISH", "MUL", "PRELU", "QUANTIZE", "SOFTMAX", "SUB"),
    *("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1"),
)


@reads("ADD", "DIV", "MUL", "SUB")
def binary(g: Builder, a: Value, b: Value, *, op: str, fused_activation_function: str) -> Value:
    return activated(g, g.apply(op.title(), a, b)[0], fused_activation_function)


@reads("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1")
def clamp(g: Builder, x: Value, *, op: str) -> Value:
    return activated(g, x, op)


@reads("PRELU")
def prelu(g: Builder, x: Value, slope: Value) -> Value:
    return g.PRelu(x, slope)


@reads("HARD_SWISH")
def hard_swish(g: Builder, x: Value) -> Value:
    return g.HardSwish(x)


@reads("GELU")
def gelu(g: Builder, x: Value, *, approximate: bool) -> Value:
    return g.Gelu(x, approximate="tanh" if approximate else "none")


@reads("SOFTMAX")
def softmax(g: Builder, x: Value, *, beta: float) -> Value:
    return g.Softmax(x if beta == 1 else g.Mul(x, beta), axis=-1)


@reads("L2_NORMALIZATION")
def l2_normalize(g: Builder, x: Value, *, fused_activation_function: str) -> Value:
    unit = g.L2Normalize(x, axes=(normal_axis(-1, x.rank),), epsilon=_LEAST_NORM**2)
    return activated(g, unit, fused_activation_function)


@reads("QUANTIZE", "DEQUANTIZE", "DENSIFY")
def same_numbers(g: Builder, x: Value) -> Value:
    """Passes the real numbers on. The result is then rounded as its tensor says, like any other."""
    return g.Cast(x, to=np.float32)


@reads("CAST")
def cast(g: Builder, x: Value, *, input_tensors: Sequence[Tensor], output_tensors: Sequence[Tensor]) -> Value:
    """Converts the stored numbers, with no regard for any scale."""
    (source,), (result,) = input_tensors, output_tensors
    if (source.type, source.quantization) == (result.type, result.quantization):
        return x
    if is_quantized(source):
        scale, zero_point = _one_scale(source)
        x = g.Add(g.Round(g.Div(x, scale)), zero_point)
    x = as_tensorflow(g, "Cast", x, DstT=result.type.lower())
    if is_quantized(result):
        scale, zero_point = _one_scale(result)
        x = g.Mul(g.Sub(g.Cast(x, to=np.float32), zero_point), scale)
    return x


def _one_scale(tensor: Tensor) -> tuple[float, float]:
    found = params(tensor)
    require(found.axis is None, "a tensor with a scale for each channel cannot be cast")
    return float(found.scale), float(found.zero_point)
