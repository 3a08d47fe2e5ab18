"""Emitters of convolutions, pools, resizing and matrix products."""

from typing import Any

from modelbuild.base.arrays import Shape
from modelbuild.graph import Builder, Value
from modelbuild.graph.shapes import TO_CHANNELS_LAST, permuted
from modelbuild.targets.litert import geometry
from modelbuild.targets.litert.emitter import quantized
from modelbuild.targets.litert.emitter.subgraph import Operand, SubgraphBuilder, TensorDef, emits

_INPUTS_LAST = (1, 2, 3, 0)


def _weights(net: SubgraphBuilder, x: Value, weight: Value, bias: Value, perm: Shape) -> tuple[Operand, Operand]:
    """Returns a layer's weight with its axes in this order, and its bias."""
    if not weight.is_constant:
        return net.add("TRANSPOSE", weight, perm, dims=permuted(weight.dims, perm)), bias
    weight = Builder().Transpose(weight, perm=perm)
    return quantized.layer_weights(net, x, weight, bias) if net.params else (weight, bias)


@emits("Conv")
def conv(
    net: SubgraphBuilder,
    x: Value,
    weight: Value,
    bias: Value,
    *,
    strides: Shape,
    pads: Shape,
    dilations: Shape,
    group: int,
) -> TensorDef:
    options: dict[str, Any] = {
        "padding": geometry.padding(x.dims[1:3], weight.dims[2:], strides, pads, dilations),
        "stride_h": strides[0],
        "stride_w": strides[1],
        "dilation_h_factor": dilations[0],
        "dilation_w_factor": dilations[1],
    }
    if group == 1 or weight.dims[1] > 1:
        return net.add("CONV_2D", x, *_weights(net, x, weight, bias, TO_CHANNELS_LAST), **options)
    options["depth_multiplier"] = weight.dims[0] // group
    return net.add("DEPTHWISE_CONV_2D", x, *_weights(net, x, weight, bias, _INPUTS_LAST), **options)


@emits("ConvTranspose")
def conv_transpose(
    net: SubgraphBuilder, x: Value, weight: Value, bias: Value, *, strides: Shape, pads: Shape, **_: Any
) -> TensorDef:
    filters, biases = _weights(net, x, weight, bias, _INPUTS_LAST)
    operands = net.node.result.dims, filters, x, biases
    padding = geometry.cropping(weight.dims[2:], strides, pads)
    return net.add("TRANSPOSE_CONV", *operands, padding=padding, stride_h=strides[0], stride_w=strides[1])


@emits("Gemm")
def dense(net: SubgraphBuilder, x: Value, weight: Value, bias: Value) -> TensorDef:
    return net.add("FULLY_CONNECTED", x, *_weights(net, x, weight, bias, (0, 1)))


@emits("MatMul")
def matmul(net: SubgraphBuilder, a: Value, b: Value) -> TensorDef:
    swap = (*range(b.rank - 2), b.rank - 1, b.rank - 2)
    transpose = b.made_by("Transpose")
    if transpose and transpose.attrs["perm"] == swap and a not in transpose.operands:  # the GPU aborts on equal inputs
        return net.add("BATCH_MATMUL", a, transpose.operands[0], adj_y=True)
    return net.add("BATCH_MATMUL", a, b)


@emits("MaxPool", "AveragePool")
def pool(
    net: SubgraphBuilder, x: Value, *, kernel_shape: Shape, strides: Shape, pads: Shape, dilations: Shape
) -> TensorDef:
    return net.add(
        "MAX_POOL_2D" if net.node.op_type == "MaxPool" else "AVERAGE_POOL_2D",
        x,
        padding=geometry.padding(x.dims[1:3], kernel_shape, strides, pads, dilations),
        stride_h=strides[0],
        stride_w=strides[1],
        filter_height=kernel_shape[0],
        filter_width=kernel_shape[1],
    )


@emits("Resize")
def resize(net: SubgraphBuilder, x: Value, **attrs: Any) -> TensorDef:
    sampling: dict[str, Any] | None = geometry.bilinear_sampling(x.dims[1:3], attrs)
    if sampling is None:  # the middle of a cell is never near a boundary, however the runtime rounds
        return net.add("RESIZE_NEAREST_NEIGHBOR", x, attrs["size"], half_pixel_centers=True)
    return net.add("RESIZE_BILINEAR", x, attrs["size"], **sampling)


@emits("LRN")
def local_response(net: SubgraphBuilder, x: Value, *, size: int, alpha: float, beta: float, bias: float) -> TensorDef:
    return net.add("LOCAL_RESPONSE_NORMALIZATION", x, radius=size // 2, alpha=alpha / size, beta=beta, bias=bias)
