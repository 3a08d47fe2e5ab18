"""Operators on images."""

from functools import partial
from typing import Any

import numpy as np

from modelbuild.base.arrays import Shape
from modelbuild.formats.mace.format import Framework, Pooling
from modelbuild.graph.shapes import extent
from modelbuild.lowering.per_tensor import PerTensorParams
from modelbuild.lowering.rewrites.resizing import resize_taps
from modelbuild.targets.netdef.emitter import geometry, movement
from modelbuild.targets.netdef.emitter.net import EMITTERS, KernelLayout, NetBuilder, emits
from modelbuild.targets.netdef.emitter.tensors import BufferView


def with_bias(bias: BufferView, *inputs: BufferView) -> list[BufferView]:
    return [*inputs, bias] if np.count_nonzero(bias.array) else [*inputs]


@emits("Conv")
def conv(
    net: NetBuilder,
    x: BufferView,
    weight: BufferView,
    bias: BufferView,
    params: PerTensorParams | None = None,
    *,
    strides: Shape = (1, 1),
    pads: Shape = (0, 0, 0, 0),
    dilations: Shape = (1, 1),
    group: int = 1,
) -> BufferView:
    """Adds a convolution. With `params` it runs in uint8, whose kernels take their filters in other orders."""
    if params and group > 1 and _ends_unpadded(weight.dims[2:], strides, pads, dilations):
        weight, pads = _with_zero_column(weight), (*pads[:3], pads[3] + 1)
    outputs, kernel = weight.dims[0], weight.dims[2:]
    window = (x.dims[1:3], kernel, strides, pads, dilations)
    totals = geometry.padding_totals(*window)
    assert totals is not None
    arguments: dict[str, Any] = {"strides": strides, "dilations": dilations, "padding_values": totals}
    if group > 1:
        weight = weight.reshaped(group, outputs // group, *kernel).rearranged((2, 3, 0, 1) if params else (1, 0, 2, 3))
    elif params:
        weight = weight.rearranged((0, 2, 3, 1))
    elif net.options.winograd and net.options.gpu and (kernel, strides, dilations) == ((3, 3), (1, 1), (1, 1)):
        arguments["wino_block_size"] = net.options.winograd
    dims = (x.dims[0], *geometry.slid(*window), outputs)
    type = "Conv2D" if group == 1 else "DepthwiseConv2d"
    return net.add(type, with_bias(bias, x, weight), dims, KernelLayout.IMAGE, params=params, **arguments)


def _ends_unpadded(kernel: Shape, strides: Shape, pads: Shape, dilations: Shape) -> bool:
    """Tells whether this is a 3x3 window that has padding before the image, and none after it along some axis.

    MACE's uint8 depthwise kernel is TensorFlow Lite's. On arm64, its 3x3 code takes the last window for a padded one.
    """
    return (kernel, strides, dilations, pads[:2]) == ((3, 3), (2, 2), (1, 1), (1, 1)) and 0 in pads[2:]


def _with_zero_column(weight: BufferView) -> BufferView:
    assert weight.buffer.params
    wider = np.pad(weight.array, [(0, 0), (0, 0), (0, 0), (0, 1)], constant_values=weight.buffer.params.zero_point)
    return BufferView.constant(wider, weight.buffer.kind, weight.buffer.params)


@emits("ConvTranspose")
def conv_transpose(
    net: NetBuilder,
    x: BufferView,
    weight: BufferView,
    bias: BufferView,
    *,
    strides: Shape,
    pads: Shape,
    output_padding: Shape,
    group: int,
    dilations: Shape,
) -> BufferView:
    # MACE crops both ends alike, or the far end by one more. Zeros around the kernel make any crop such a one.
    margins, totals, sizes = [], [], []
    for axis in (0, 1):
        before, after = pads[axis], pads[axis + 2] - output_padding[axis]
        lead, trail = max(after - before - 1, 0), max(before - after, 0)
        margins.append((lead, trail))
        totals.append(before + lead + after + trail)
        sizes.append(extent(x.dims[1 + axis], strides[axis]) + weight.dims[2 + axis] - 1 - before - after)
    filters = BufferView.constant(np.pad(weight.array, [(0, 0), (0, 0), *margins]).swapaxes(0, 1))
    arguments: dict[str, Any] = {"strides": strides, "padding_values": totals, "framework_type": Framework.CAFFE}
    if group > 1:
        arguments["group"] = group
    type = "Deconv2D" if group == 1 else "DepthwiseDeconv2d"
    return net.add(type, with_bias(bias, x, filters), (x.dims[0], *sizes, *bias.dims), KernelLayout.IMAGE, **arguments)


def _keeping_params(net: NetBuilder, type: str, x: BufferView, dims: Shape, **options: Any) -> BufferView:
    """Adds an operator on one image. It runs in uint8 if the image is uint8, and keeps its quantization parameters."""
    return net.add(type, [x], dims, KernelLayout.IMAGE, params=x.buffer.params, **options)


def pool(
    kind: Pooling, net: NetBuilder, x: BufferView, *, kernel_shape: Shape, strides: Shape, pads: Shape, dilations: Shape
) -> BufferView:
    window = (x.dims[1:3], kernel_shape, strides, pads, dilations)
    padding = geometry.pool_padding(*window)
    assert padding is not None
    dims, dilated = (x.dims[0], *geometry.slid(*window), x.dims[3]), max(dilations) > 1
    arguments = {"pooling_type": kind, "kernels": kernel_shape, "strides": strides, "dilations": dilations, **padding}
    params = None if dilated else x.buffer.params
    return net.add("Pooling", [x], dims, KernelLayout.IMAGE, on_cpu=dilated, params=params, **arguments)


EMITTERS.update(MaxPool=partial(pool, Pooling.MAX), AveragePool=partial(pool, Pooling.AVERAGE))


@emits("BatchNormalization")
def batch_normalization(net: NetBuilder, x: BufferView, scale: BufferView, shift: BufferView) -> BufferView:
    return net.add("BatchNorm", [x, scale, shift], x.dims, KernelLayout.IMAGE)


@emits("InstanceNormalization")
def instance_normalization(
    net: NetBuilder, x: BufferView, scale: BufferView, shift: BufferView, *, epsilon: float
) -> BufferView:
    return net.add("InstanceNorm", [x, scale, shift], x.dims, KernelLayout.IMAGE, epsilon=epsilon, affine=1)


@emits("LRN")
def lrn(net: NetBuilder, x: BufferView, *, size: int, alpha: float, beta: float, bias: float) -> BufferView:
    return net.add(
        "LocalResponseNorm",
        [x],
        x.dims,
        KernelLayout.IMAGE,
        depth_radius=size // 2,
        alpha=alpha / size,
        beta=beta,
        bias=bias,
    )


@emits("Resize")
def resize(net: NetBuilder, x: BufferView, **attrs: Any) -> BufferView:
    size, nearest = attrs["size"], attrs["mode"] == "nearest"
    if nearest and x.is_uint8:
        for axis, (cells, _) in enumerate(resize_taps(x.dims[1:3], **attrs), start=1):
            x = movement.picked(net, x, cells[0], axis)
        return x
    sampling = geometry.sampling(x.dims[1:3], attrs)
    assert sampling is not None
    type = "ResizeNearestNeighbor" if nearest else "ResizeBilinear"
    return _keeping_params(net, type, x, (x.dims[0], *size, x.dims[3]), size=size, **sampling)


@emits("TableBicubic")
def bicubic(net: NetBuilder, x: BufferView, *, size: Shape, coordinates: str) -> BufferView:
    dims = (x.dims[0], *size, x.dims[3])
    return net.add("ResizeBicubic", [x], dims, KernelLayout.IMAGE, size=size, **geometry.SAMPLINGS[coordinates])


def _fills_gpu_pixels(channels: int) -> bool:
    return channels < 4 or channels % 4 == 0


@emits("DepthToSpace")
def depth_to_space(net: NetBuilder, x: BufferView, *, blocksize: int, mode: str) -> BufferView:
    batch, height, width, channels = x.dims
    dims = (batch, height * blocksize, width * blocksize, channels // blocksize**2)
    on_cpu = not _fills_gpu_pixels(dims[3]) or mode == "CRD"
    return _keeping_params(net, "DepthToSpace", x, dims, on_cpu=on_cpu, block_size=blocksize, mode=mode)


@emits("SpaceToDepth")
def space_to_depth(net: NetBuilder, x: BufferView, *, blocksize: int) -> BufferView:
    batch, height, width, channels = x.dims
    dims = (batch, height // blocksize, width // blocksize, channels * blocksize**2)
    on_cpu = not _fills_gpu_pixels(channels)
    return _keeping_params(net, "SpaceToDepth", x, dims, on_cpu=on_cpu, block_size=blocksize)


@emits("SpaceToBatch")
def space_to_batch(net: NetBuilder, x: BufferView, *, block: Shape, pads: Shape) -> BufferView:
    sizes = [(x.dims[1 + axis] + pads[axis] + pads[2 + axis]) // block[axis] for axis in (0, 1)]
    dims, paddings = (x.dims[0] * block[0] * block[1], *sizes, x.dims[3]), pads[::2] + pads[1::2]
    return _keeping_params(net, "SpaceToBatchND", x, dims, block_shape=block, paddings=paddings)


@emits("BatchToSpace")
def batch_to_space(net: NetBuilder, x: BufferView, *, block: Shape, crops: Shape) -> BufferView:
    sizes = [x.dims[1 + axis] * block[axis] - crops[axis] - crops[2 + axis] for axis in (0, 1)]
    dims, amounts = (x.dims[0] // (block[0] * block[1]), *sizes, x.dims[3]), crops[::2] + crops[1::2]
    return _keeping_params(net, "BatchToSpaceND", x, dims, block_shape=block, crops=amounts)


@emits("ChannelShuffle")
def channel_shuffle(net: NetBuilder, x: BufferView, *, group: int) -> BufferView:
    if x.is_uint8:
        return movement.picked(net, x, np.arange(x.dims[3]).reshape(group, -1).T.ravel(), 3)
    return net.add("ChannelShuffle", [x], x.dims, KernelLayout.IMAGE, group=group)
