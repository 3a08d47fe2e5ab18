"""Convolutions, pools and dense layers."""

from typing import Any

from modelbuild.base.arrays import Shape
from modelbuild.base.errors import require, require_choice
from modelbuild.frontends.tensorflow.readers.table import from_core, to_core
from modelbuild.frontends.tflite.readers.table import activated, as_tensorflow, reads
from modelbuild.graph import Builder, Value, decompositions
from modelbuild.graph.shapes import inferred_size, same_pads, shown


def window(x: Value, kernel: Shape, padding: str, strides: Shape, dilations: Shape = (1, 1)) -> dict[str, Any]:
    """Returns the core attributes of a window that moves over an image with its channels first."""
    require_choice("padding", padding, ("SAME", "VALID"))
    require(min(strides) > 0, f"the strides are {list(strides)}, expected at least 1")
    pads = same_pads(x.dims[2:], kernel, strides, dilations) if padding == "SAME" else None
    return {"strides": strides, "pads": pads, "dilations": dilations}


@reads("CONV_2D", "DEPTHWISE_CONV_2D")
def conv(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    op: str,
    padding: str,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: str,
    depth_multiplier: int = 0,  # which LiteRT, too, takes from the shapes
) -> Value:
    x, weight = to_core(g, x), g.Transpose(weight, perm=(0, 3, 1, 2) if op == "CONV_2D" else (3, 0, 1, 2))
    attrs = window(x, weight.dims[2:], padding, (stride_h, stride_w), (dilation_h_factor, dilation_w_factor))
    y = decompositions.conv(g, x, weight, _vector(g, bias), group=x.dims[1] // weight.dims[1], **attrs)
    return activated(g, from_core(g, y), fused_activation_function)


@reads("TRANSPOSE_CONV")
def transposed_conv(
    g: Builder,
    shape: Value,
    weight: Value,
    x: Value,
    bias: Value | None = None,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
    fused_activation_function: str = "NONE",
) -> Value:
    weight = g.Transpose(weight, perm=(1, 2, 0, 3))
    y = as_tensorflow(g, "Conv2DBackpropInput", shape, weight, x, strides=(1, stride_h, stride_w, 1), padding=padding)
    return _finished(g, y, bias, fused_activation_function)


@reads("CONV_3D", "CONV_3D_TRANSPOSE")
def conv_3d(
    g: Builder,
    *operands: Value,
    op: str,
    padding: str,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: str,
) -> Value:
    """Takes TensorFlow's operands, and then any bias."""
    name, count = ("Conv3D", 2) if op == "CONV_3D" else ("Conv3DBackpropInputV2", 3)
    strides = (1, stride_d, stride_h, stride_w, 1)
    dilations = (1, dilation_d_factor, dilation_h_factor, dilation_w_factor, 1)
    y = as_tensorflow(g, name, *operands[:count], strides=strides, padding=padding, dilations=dilations)
    (bias,) = operands[count:] or (None,)
    return _finished(g, y, bias, fused_activation_function)


@reads("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D")
def pool(
    g: Builder,
    x: Value,
    *,
    op: str,
    padding: str,
    stride_h: int,
    stride_w: int,
    filter_height: int,
    filter_width: int,
    fused_activation_function: str,
) -> Value:
    x, kernel = to_core(g, x), (filter_height, filter_width)
    attrs = window(x, kernel, padding, (stride_h, stride_w)) | {"kernel_shape": kernel}
    if op == "L2_POOL_2D":
        y = g.Sqrt(g.AveragePool(g.Mul(x, x), **attrs))
    else:
        y = (g.MaxPool if op == "MAX_POOL_2D" else g.AveragePool)(x, **attrs)
    return activated(g, from_core(g, y), fused_activation_function)


@reads("FULLY_CONNECTED")
def dense(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    keep_num_dims: bool,
    weights_format: str,
    fused_activation_function: str,
) -> Value:
    """Multiplies rows by weights. Unless `keep_num_dims`, the input is cut into rows whatever its shape."""
    require_choice("weights_format", weights_format, ("DEFAULT",))
    require(weight.rank == 2, f"the weights have shape {shown(weight.dims)}, expected [outputs, inputs]")
    if not keep_num_dims:
        x = g.Reshape(x, shape=(inferred_size(x.dims, weight.dims[1:]), weight.dims[1]))
    return activated(g, decompositions.dense(g, x, weight, _vector(g, bias)), fused_activation_function)


def _vector(g: Builder, bias: Value | None) -> Value | None:
    return None if bias is None else g.Reshape(bias, shape=(bias.size,))


def _finished(g: Builder, y: Value, bias: Value | None, activation: str) -> Value:
    return activated(g, y if bias is None else g.Add(y, g.Reshape(bias, shape=y.dims[-1:])), activation)
