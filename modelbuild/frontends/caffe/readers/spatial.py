"""Convolutions, inner products, pools and resizing."""

import math

from modelbuild.base.arrays import Shape
from modelbuild.base.errors import require, require_choice
from modelbuild.frontends.caffe.readers.table import Repeated, learnt, reads, several
from modelbuild.graph import Builder, Value, decompositions
from modelbuild.graph.shapes import normal_axis, shown

_POOLS = {"MAX": "MaxPool", 0: "MaxPool", "AVE": "AveragePool", 1: "AveragePool"}


def _per_axis(x: Value, name: str, given: Repeated[int], height: int | None = None, width: int | None = None) -> Shape:
    """Returns a size for each spatial axis: one for all, one for each, or a height and a width."""
    sizes = several(given) if height is None and width is None else (height or 0, width or 0)
    sizes *= x.rank - 2 if len(sizes) == 1 else 1
    require(len(sizes) == x.rank - 2, f"{name} is {list(sizes)}, expected 1 or {x.rank - 2} sizes for {shown(x.dims)}")
    return sizes


@reads("Convolution", "Deconvolution", "DepthwiseConvolution", "ConvolutionDepthwise")
def convolution(
    g: Builder,
    x: Value,
    *blobs: Value,
    num_output: int,
    axis: int = 1,
    bias_term: bool = True,
    dilation: Repeated[int] = 1,
    group: int = 1,
    kernel_size: Repeated[int] = (),
    kernel_h: int | None = None,
    kernel_w: int | None = None,
    pad: Repeated[int] = 0,
    pad_h: int | None = None,
    pad_w: int | None = None,
    stride: Repeated[int] = 1,
    stride_h: int | None = None,
    stride_w: int | None = None,
    op: str,
) -> Value:
    require(normal_axis(axis, x.rank) == 1, f"axis={axis} is not supported")
    channels, is_transposed = x.dims[1], op == "Deconvolution"
    group = channels if "Depthwise" in op and group == 1 else group
    require(group > 0 and channels % group == 0, f"{channels} channels do not divide into {group} groups")
    planes = (channels, num_output // group) if is_transposed else (num_output, channels // group)
    kernel = _per_axis(x, "kernel_size", kernel_size, kernel_h, kernel_w)
    return (decompositions.conv_transpose if is_transposed else decompositions.conv)(
        g,
        x,
        *learnt(g, blobs, planes + kernel, *[(num_output,)] * bias_term),
        strides=_per_axis(x, "stride", stride, stride_h, stride_w),
        pads=_per_axis(x, "pad", pad, pad_h, pad_w) * 2,
        dilations=_per_axis(x, "dilation", dilation),
        group=group,
    )


@reads("InnerProduct")
def inner_product(
    g: Builder, x: Value, *blobs: Value, num_output: int, axis: int = 1, bias_term: bool = True, transpose: bool = False
) -> Value:
    axis = normal_axis(axis, x.rank)
    rows = g.Reshape(x, shape=(*x.dims[:axis], math.prod(x.dims[axis:])))
    dims = (rows.dims[-1], num_output) if transpose else (num_output, rows.dims[-1])
    weight, *bias = learnt(g, blobs, dims, *[(num_output,)] * bias_term)
    return decompositions.dense(g, rows, g.Transpose(weight, perm=(1, 0)) if transpose else weight, *bias)


@reads("Embed")
def embed(g: Builder, x: Value, *blobs: Value, num_output: int, input_dim: int, bias_term: bool = True) -> Value:
    table, *bias = learnt(g, blobs, (input_dim, num_output), *[(num_output,)] * bias_term)
    return g.Gather(g.Add(table, *bias) if bias else table, g.Cast(x, to="int32"), axis=0)


@reads("Pooling")
def pooling(
    g: Builder,
    x: Value,
    *,
    pool: str | int = "MAX",
    global_pooling: bool = False,
    ceil_mode: bool = True,
    round_mode: str | int = "CEIL",
    kernel_size: Repeated[int] = (),
    kernel_h: int | None = None,
    kernel_w: int | None = None,
    pad: Repeated[int] = 0,
    pad_h: int | None = None,
    pad_w: int | None = None,
    stride: Repeated[int] = 1,
    stride_h: int | None = None,
    stride_w: int | None = None,
) -> Value:
    """Pools as Caffe does: the size rounds up, and an average counts the padding but not what overhangs it."""
    require_choice("pool", pool, _POOLS)
    require_choice("round_mode", round_mode, ("CEIL", 0, "FLOOR", 1))
    averages = _POOLS[pool] == "AveragePool"
    if global_pooling:
        return g.apply("ReduceMean" if averages else "ReduceMax", x, axes=range(2, x.rank))[0]
    kernel = _per_axis(x, "kernel_size", kernel_size, kernel_h, kernel_w)
    strides, pads = _per_axis(x, "stride", stride, stride_h, stride_w), _per_axis(x, "pad", pad, pad_h, pad_w)
    rounds_up = ceil_mode and round_mode in ("CEIL", 0)
    if rounds_up and not any(pads):  # only with padding does Caffe drop a window that starts past the input
        axes = zip(x.dims[2:], kernel, strides, strict=True)
        inside = all(size - k + (k - size) % step < size for size, k, step in axes)
        require(inside, f"the last window lies wholly outside the input {shown(x.dims)}, where Caffe gives no number")
    return decompositions.pool(
        g,
        _POOLS[pool],
        x,
        kernel_shape=kernel,
        strides=strides,
        pads=pads * 2,
        ceil_mode=rounds_up,
        count_include_pad=averages,
    )


@reads("Interp")
def interp(
    g: Builder,
    x: Value,
    like: Value | None = None,
    *,
    height: int = 0,
    width: int = 0,
    zoom_factor: int = 1,
    shrink_factor: int = 1,
    pad_beg: int = 0,
    pad_end: int = 0,
) -> Value:
    """Reads DeepLab's bilinear resizing, with the corners aligned. Its padding can only crop."""
    require(max(pad_beg, pad_end) <= 0, f"pad_beg={pad_beg} and pad_end={pad_end}, expected neither to be positive")
    x = decompositions.pad(g, x, [0, 0, pad_beg, pad_beg, 0, 0, pad_end, pad_end])
    size = [(old - 1) // shrink_factor * zoom_factor + 1 for old in x.dims[2:]]
    if like is not None:
        size = list(like.dims[2:])
    elif height and width and zoom_factor == shrink_factor == 1:
        size = [height, width]
    return g.Resize(x, size=size, mode="linear", coordinates="align_corners")


@reads("Upsample")
def upsample(g: Builder, x: Value, *, scale: int) -> Value:
    """Reads the layer of YOLO's ports. SegNet's layer of this name, which also reads a mask, is refused."""
    require(scale == int(scale), f"scale={scale} is not whole")
    return g.Resize(x, size=[size * scale for size in x.dims[2:]], mode="nearest", coordinates="asymmetric")
