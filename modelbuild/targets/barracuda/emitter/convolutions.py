"""Convolutions, in the form that is estimated to be fastest. Kernels are `[height, width, inputs, outputs]`."""

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.graph import Value
from modelbuild.targets.barracuda.emitter.copies import cut, joined, padded, picked
from modelbuild.targets.barracuda.emitter.network import Network, emits
from modelbuild.targets.barracuda.emitter.spatial import channels, to_space, window
from modelbuild.targets.barracuda.emitter.tensor import LayerOutput
from modelbuild.targets.barracuda.geometry import columns_reach_image
from modelbuild.targets.barracuda.model import Type

_MOST_PATCH_ELEMENTS = 2**23  # of one item, which bounds the memory that this form adds


@emits("Conv")
def conv(
    net: Network, result: Value, x: LayerOutput, weight: LayerOutput, bias: LayerOutput, *, group: int, **steps: Shape
) -> LayerOutput:
    kernel = weight.array.transpose(2, 3, 1, 0)
    if group == 1:
        return _conv(net, result.dims, x, kernel, bias.array, steps["strides"], steps["pads"])
    return net.add(
        Type.DepthwiseConv2D, result.dims, net.view(x), weights=[kernel, channels(bias.array)], **window(**steps)
    )


def _conv(
    net: Network, dims: Shape, x: LayerOutput, kernel: Array, bias: Array, strides: Shape, pads: Shape
) -> LayerOutput:
    def layer(image: LayerOutput, filters: Array, strides: Shape, pads: Shape) -> LayerOutput:
        return net.add(Type.Conv2D, dims, net.view(image), weights=[filters, channels(bias)], **window(strides, pads))

    def on_patches() -> LayerOutput | None:
        # Conv2D passes over its whole result for each cell of the kernel, which few input channels do not repay.
        if kernel.shape[:2] == (1, 1) or kernel[..., 0].size * dims[1] * dims[2] > _MOST_PATCH_ELEMENTS:
            return None
        patches = padded(net, x, (0, *pads[:2], 0, 0, *pads[2:], 0))
        if patches is None:
            return None
        for axis, span, stride in zip((1, 2), kernel.shape, strides, strict=False):
            reads = [range(start, start + dims[axis] * stride, stride) for start in range(span)]
            patches = joined(net, [picked(net, patches, axis, cells) for cells in reads], 3)
        return layer(patches, kernel.swapaxes(0, 1).reshape(1, 1, -1, dims[3]), (1, 1), (0, 0, 0, 0))

    return net.cheapest(lambda: layer(x, kernel, strides, pads), on_patches)


@emits("ConvTranspose")
def conv_transpose(
    net: Network,
    result: Value,
    x: LayerOutput,
    weight: LayerOutput,
    bias: LayerOutput,
    *,
    strides: Shape,
    pads: Shape,
    dilations: Shape,
    output_padding: Shape,
    group: int,
) -> LayerOutput:
    kernel = weight.array.transpose(2, 3, 0, 1)

    def by_layer() -> LayerOutput:
        # Barracuda crops opposite sides alike and can add to the ends, so a larger crop at an end is a slice.
        starts, ends = pads[:2], pads[2:]
        extras = [start - end + extra for start, end, extra in zip(starts, ends, output_padding, strict=True)]
        batch, height, width, depth = result.dims
        stride = strides[0] if x.dims[2] == 1 else strides[1]  # they are equal wherever there is a second cell
        spread = net.add(
            Type.Conv2DTrans,
            (batch, height - min(extras[0], 0), width - min(extras[1], 0), depth),
            net.view(x),
            weights=[kernel, channels(bias.array)],
            pool=[max(extra, 0) for extra in reversed(extras)],
            **window((stride, stride), starts * 2),
        )
        return cut(net, spread, {1: range(height), 2: range(width)}) if min(extras) < 0 else spread

    return net.cheapest(by_layer, lambda: _by_phases(net, result.dims, x, kernel, bias.array, strides, pads[:2]))


def _by_phases(
    net: Network, dims: Shape, x: LayerOutput, kernel: Array, bias: Array, strides: Shape, crops: Shape
) -> LayerOutput | None:
    """Computes a transposed convolution by a plain one, with a set of filters for each place within a stride."""
    cells, blocks, before, after = [], [], [], []
    for size, wanted, span, stride, crop in zip(x.dims[1:3], dims[1:3], kernel.shape, strides, crops, strict=False):
        cells.append(-(-span // stride))
        skipped = min(crop // stride, cells[-1] - 1)  # whole blocks that the crop would remove
        end = max(-(-(crop + wanted) // stride), size)
        blocks.append((end - skipped, crop - skipped * stride))
        before.append(cells[-1] - 1 - skipped)
        after.append(end - size)
    if not columns_reach_image(x.dims[2], cells[1], 1, before[1], after[1]):
        return None
    filled = np.zeros((cells[0] * strides[0], cells[1] * strides[1], *kernel.shape[2:]), np.float32)
    filled[: kernel.shape[0], : kernel.shape[1]] = kernel
    phases = filled.reshape(cells[0], strides[0], cells[1], strides[1], *kernel.shape[2:])[::-1, :, ::-1]
    filters = phases.transpose(0, 2, 4, 1, 3, 5).reshape(*cells, x.dims[3], -1)
    deep = (dims[0], blocks[0][0], blocks[1][0], filters.shape[3])
    biases = np.tile(bias, strides[0] * strides[1])
    image = to_space(net, _conv(net, deep, x, filters, biases, (1, 1), (*before, *after)), strides)
    for axis, (_, start) in enumerate(blocks, start=1):
        image = picked(net, image, axis, range(start, start + dims[axis]))
    return image
