"""Convolutions, in the form that is estimated to be fastest. Kernels are `[height, width, inputs, outputs]`."""

import math
from collections.abc import Callable
from functools import partial, reduce
from itertools import product, starmap
from typing import TypeAlias

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.graph import Value
from modelbuild.targets.barracuda.emitter.conv_sizes import ConvSizes, with_other_pixels, with_pieces_as_filters
from modelbuild.targets.barracuda.emitter.copies import cut, joined, padded, picked
from modelbuild.targets.barracuda.emitter.network import Network, combine, emits
from modelbuild.targets.barracuda.emitter.spatial import channels, to_space, window
from modelbuild.targets.barracuda.emitter.tensor import LayerOutput
from modelbuild.targets.barracuda.geometry import columns_reach_image
from modelbuild.targets.barracuda.model import Type

_MOST_ELEMENTS = 2**23  # in one item of a tensor that a form adds, which bounds its memory

_Form: TypeAlias = Callable[[Network, LayerOutput, Array, Array, ConvSizes], LayerOutput | None]


@emits("Conv")
def conv(
    net: Network, result: Value, x: LayerOutput, weight: LayerOutput, bias: LayerOutput, *, group: int, **steps: Shape
) -> LayerOutput:
    kernel = weight.array.transpose(2, 3, 1, 0)
    if group == 1:
        return _conv(net, x, kernel, bias.array, steps["strides"], steps["pads"])
    return net.add(
        Type.DepthwiseConv2D, result.dims, net.view(x), weights=[kernel, channels(bias.array)], **window(**steps)
    )


def _conv(net: Network, x: LayerOutput, kernel: Array, bias: Array, strides: Shape, pads: Shape) -> LayerOutput:
    return _cheapest_of(
        (*_WHOLE_KERNEL, _by_pieces), net, x, kernel, bias, ConvSizes(x.dims, kernel.shape, strides, pads)
    )


def _cheapest_of(
    forms: tuple[_Form, ...], net: Network, x: LayerOutput, kernel: Array, bias: Array, sizes: ConvSizes
) -> LayerOutput:
    blank = np.broadcast_to(np.float16(0), kernel.shape)  # which a form can rearrange without a copy
    index = net.choice((forms, sizes, x.held), *(partial(form, net, x, blank, bias, sizes) for form in forms))
    result = forms[index](net, x, kernel, bias, sizes)
    assert result is not None, "whether a form applies depends only on the sizes"
    return result


def _by_layer(net: Network, x: LayerOutput, kernel: Array, bias: Array, sizes: ConvSizes) -> LayerOutput:
    image, weights = net.view(x, sizes.image), [kernel.reshape(sizes.kernel), channels(bias)]
    return net.add(Type.Conv2D, sizes.result, image, weights=weights, **window(sizes.strides, sizes.pads))


def _on_other_pixels(net: Network, x: LayerOutput, kernel: Array, bias: Array, sizes: ConvSizes) -> LayerOutput | None:
    other = with_other_pixels(sizes)
    return _by_layer(net, x, kernel, bias, other) if other else None


def _on_patches(net: Network, x: LayerOutput, kernel: Array, bias: Array, sizes: ConvSizes) -> LayerOutput | None:
    """Makes each window a pixel. Conv2D passes over its result for each cell, which few input channels do not repay."""
    dims, depth = sizes.result, kernel[..., 0].size
    if sizes.cells == 1 or depth * dims[1] * dims[2] > _MOST_ELEMENTS:
        return None
    patches = padded(net, x, (0, *sizes.pads[:2], 0, 0, *sizes.pads[2:], 0))
    if patches is None:
        return None
    for axis, span, stride in zip((1, 2), kernel.shape, sizes.strides, strict=False):
        reads = [range(start, start + dims[axis] * stride, stride) for start in range(span)]
        patches = joined(net, [picked(net, patches, axis, cells) for cells in reads], 3)
    return _by_layer(net, patches, kernel.swapaxes(0, 1), bias, ConvSizes(patches.dims, (1, 1, depth, dims[3])))


_WHOLE_KERNEL = (_by_layer, _on_other_pixels, _on_patches)


def _by_pieces(net: Network, x: LayerOutput, kernel: Array, bias: Array, sizes: ConvSizes) -> LayerOutput | None:
    """Applies all the pieces of a kernel at each place, and adds up their shifted results. It suits few filters."""
    inner = with_pieces_as_filters(sizes)
    if inner is None or math.prod(inner.result[1:]) > _MOST_ELEMENTS:
        return None
    (height, width, _, filters), (rows, columns) = kernel.shape, inner.kernel[:2]
    corners = list(product(range(0, height, rows), range(0, width, columns)))
    pieces = np.concatenate([kernel[top : top + rows, left : left + columns] for top, left in corners], axis=3)
    biases = np.pad(bias, (0, pieces.shape[3] - filters))
    results = _cheapest_of(_WHOLE_KERNEL, net, x, pieces, biases, inner)

    def share(index: int, corner: tuple[int, int]) -> LayerOutput:
        top, left = (cell // stride for cell, stride in zip(corner, sizes.strides, strict=True))
        first, count = left * len(corners) + index, len(corners)
        slots = results.reshaped(*inner.result[:2], inner.result[2] * count, filters)
        own = picked(net, slots, 2, range(first, first + sizes.result[2] * count, count))
        return picked(net, own, 1, range(top, top + sizes.result[1]))

    return reduce(partial(combine, net, Type.Add), starmap(share, enumerate(corners)))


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
    cells, starts, before, after = [], [], [], []
    for size, wanted, span, stride, crop in zip(x.dims[1:3], dims[1:3], kernel.shape, strides, crops, strict=False):
        cells.append(-(-span // stride))
        skipped = min(crop // stride, cells[-1] - 1)  # whole blocks that the crop would remove
        end = max(-(-(crop + wanted) // stride), size)
        starts.append(crop - skipped * stride)
        before.append(cells[-1] - 1 - skipped)
        after.append(end - size)
    if not columns_reach_image(x.dims[2], cells[1], 1, before[1], after[1]):
        return None
    filled = np.zeros((cells[0] * strides[0], cells[1] * strides[1], *kernel.shape[2:]), np.float32)
    filled[: kernel.shape[0], : kernel.shape[1]] = kernel
    phases = filled.reshape(cells[0], strides[0], cells[1], strides[1], *kernel.shape[2:])[::-1, :, ::-1]
    filters = phases.transpose(0, 2, 4, 1, 3, 5).reshape(*cells, x.dims[3], -1)
    biases = np.tile(bias, strides[0] * strides[1])
    image = to_space(net, _conv(net, x, filters, biases, (1, 1), (*before, *after)), strides)
    for axis, start in enumerate(starts, start=1):
        image = picked(net, image, axis, range(start, start + dims[axis]))
    return image
