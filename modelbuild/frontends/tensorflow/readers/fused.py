"""What TensorFlow's own optimisers leave in a graph: several operators as one."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from modelbuild.base.errors import require, require_choice
from modelbuild.frontends.tensorflow.readers import arithmetic, convolution, movement, normalization, products, resizing
from modelbuild.frontends.tensorflow.readers.table import reads
from modelbuild.graph import Builder, Value


def _finish(
    g: Builder, x: Value, extras: Sequence[Value], fused_ops: Sequence[str], epsilon: float, alpha: float, layout: str
) -> Value:
    """Applies the operators that follow a product, each with its share of the further operands."""
    inference: dict[str, Any] = {"epsilon": epsilon, "data_format": layout, "is_training": False}
    steps: dict[str, tuple[int, Callable[..., Value]]] = {
        "Add": (1, g.Add),
        "BiasAdd": (1, lambda *operands: arithmetic.bias_add(g, *operands, data_format=layout)),
        "Elu": (0, lambda y: arithmetic.elu(g, y)),
        "FusedBatchNorm": (4, partial(normalization.batch_norm, g, **inference)),
        "GeluApproximate": (0, lambda y: g.Gelu(y, approximate="tanh")),
        "GeluExact": (0, g.Gelu),
        "LeakyRelu": (0, lambda y: g.LeakyRelu(y, alpha=alpha)),
        "Relu": (0, g.Relu),
        "Relu6": (0, lambda y: arithmetic.relu6(g, y)),
        "Sigmoid": (0, g.Sigmoid),
        "Tanh": (0, g.Tanh),
    }
    require(set(fused_ops) <= steps.keys(), f"fused_ops={list(fused_ops)} is not supported")
    require(sum(steps[name][0] for name in fused_ops) == len(extras), f"{len(extras)} operands do not fit {fused_ops=}")
    for count, step in map(steps.__getitem__, fused_ops):
        x, extras = step(x, *extras[:count]), extras[count:]
    return x


@reads("_FusedConv2D", "_FusedDepthwiseConv2dNative")
def fused_conv(
    g: Builder,
    x: Value,
    weight: Value,
    *extras: Value,
    op: str,
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int] = (),
    dilations: Sequence[int] = (),
    data_format: str = "NHWC",
    filter_format: str = "HWIO",
    fused_ops: Sequence[str] = (),
    epsilon: float = 1e-4,
    leakyrelu_alpha: float = 0.2,
) -> Value:
    require_choice("filter_format", filter_format, ["HWIO"])
    window: dict[str, Any] = {"padding": padding, "explicit_paddings": explicit_paddings, "dilations": dilations}
    y = convolution.conv(g, x, weight, op=op, strides=strides, data_format=data_format, **window)
    return _finish(g, y, extras, fused_ops, epsilon, leakyrelu_alpha, data_format)


@reads("_FusedMatMul")
def fused_matmul(
    g: Builder,
    a: Value,
    b: Value,
    *extras: Value,
    transpose_a: bool = False,
    transpose_b: bool = False,
    fused_ops: Sequence[str] = (),
    epsilon: float = 1e-4,
    leakyrelu_alpha: float = 0.2,
) -> Value:
    product = products.matmul(g, a, b, transpose_a=transpose_a, transpose_b=transpose_b)
    return _finish(g, product, extras, fused_ops, epsilon, leakyrelu_alpha, "NHWC")


@reads("FusedPadConv2D")
def pad_conv(
    g: Builder, x: Value, paddings: Value, weight: Value, *, mode: str, strides: Sequence[int], padding: str
) -> Value:
    return convolution.conv(g, movement.mirror_pad(g, x, paddings, mode=mode), weight, strides=strides, padding=padding)


@reads("FusedResizeAndPadConv2D")
def resize_pad_conv(
    g: Builder,
    x: Value,
    size: Value,
    paddings: Value,
    weight: Value,
    *,
    mode: str,
    strides: Sequence[int],
    padding: str,
    resize_align_corners: bool = False,
) -> Value:
    resized = resizing.interpolate(g, x, size, op="ResizeBilinear", align_corners=resize_align_corners)
    return pad_conv(g, resized, paddings, weight, mode=mode, strides=strides, padding=padding)
