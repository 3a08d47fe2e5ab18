"""Float convolutions and pooling, and the geometry of their windows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import require
from modelbuild.formats.mace.format import Framework, Padding, Pooling
from modelbuild.runtime.kernels import convolution, pooling, windows
from modelbuild.targets.netdef.simulator import extremes
from modelbuild.targets.netdef.simulator.context import Ints, KernelContext, kernel
from modelbuild.targets.netdef.simulator.elementwise import finish


class Window(NamedTuple):
    strides: Ints
    dilations: Ints
    pads: Ints


def window(
    op: KernelContext,
    image: Array,
    size: Sequence[int],
    ceil: bool = False,
    *,
    strides: Ints,
    dilations: Ints = (1, 1),
    padding: int = Padding.SAME,
    padding_values: Ints = (),
) -> Window:
    """Returns how a kernel of this size slides over the image."""
    require(
        len(strides) == len(dilations) == len(size) == 2, f"{strides=}, {dilations=} and {size=} need two entries each"
    )
    require(min(*strides, *dilations) > 0, f"{strides=} and {dilations=} must be positive")
    before, after = [], []
    for axis, (length, stride, dilation) in enumerate(zip(image.shape[1:3], strides, dilations, strict=True)):
        span = windows.extent(size[axis], dilation)
        if padding_values:
            total = padding_values[axis]
            last = (length + total - span + (stride - 1 if ceil else 0)) // stride
        else:
            reach = {Padding.VALID: length - span, Padding.SAME: length - 1, Padding.FULL: length + span - 2}
            require(padding in reach, f"there is no padding mode {padding}")
            last = reach[Padding(padding)] // stride
            total = max(0, last * stride + span - length)
        require(stride == 1 or dilation == 1, "stride and dilation cannot both exceed 1 on an axis")
        before.append(total // 2)
        after.append(max(total, last * stride + span - length) - total // 2)
    return Window(strides, dilations, (*before, *after))


def require_unpadded_if_pointwise(op: KernelContext, size: Sequence[int], slide: Window) -> None:
    pointwise = {*size} == {1} and (op.on_gpu or {*slide.strides, *slide.dilations} == {1})
    require(not (pointwise and any(slide.pads)), "the 1x1 kernel cannot pad")


@kernel("Conv2D")
def conv2d(op: KernelContext, x: Array, weights: Array, bias: Array | None = None) -> Array:
    image = op.image(x)
    slide = op.call(window, image, weights.shape[2:])
    require_unpadded_if_pointwise(op, weights.shape[2:], slide)
    return finish(op, convolution.conv2d(image, weights.transpose(2, 3, 1, 0), *slide), bias)


@kernel("DepthwiseConv2d")
def depthwise_conv2d(op: KernelContext, x: Array, weights: Array, bias: Array | None = None) -> Array:
    image = op.image(x)
    slide = op.call(window, image, weights.shape[2:])
    return finish(op, convolution.depthwise_conv2d(image, weights.transpose(2, 3, 1, 0), *slide), bias)


@kernel("Deconv2D")
def deconv2d(
    op: KernelContext,
    x: Array,
    weights: Array,
    *rest: Array,
    strides: Ints,
    padding_values: Ints = (),
    framework_type: int = Framework.TENSORFLOW,
) -> Array:
    full = convolution.conv_transpose2d(op.image(x), weights.transpose(2, 3, 1, 0), strides)
    if framework_type == Framework.TENSORFLOW:
        require(rest and rest[0].shape == (4,) and rest[0].dtype.kind == "i", "input 2 must be the output's shape")
        padding_values = tuple(np.subtract(full.shape[1:3], rest[0][1:3]).tolist())
        rest = rest[1:]
    return finish(op, _cropped(op, full, weights, padding_values), *rest[:1])


@kernel("DepthwiseDeconv2d")
def grouped_deconv2d(
    op: KernelContext,
    x: Array,
    weights: Array,
    bias: Array | None = None,
    *,
    strides: Ints,
    padding_values: Ints,
    group: int,
) -> Array:
    pairs = zip(np.split(op.image(x), group, 3), np.split(weights.transpose(2, 3, 1, 0), group, 2), strict=True)
    full = np.concatenate([convolution.conv_transpose2d(part, own, strides) for part, own in pairs], 3)
    return finish(op, _cropped(op, full, weights, padding_values), bias)


def _cropped(op: KernelContext, image: Array, weights: Array, totals: Ints) -> Array:
    require(len(totals) == 2, f"padding_values is {list(totals)}, expected two entries, even when they are 0")
    require(min(totals) >= 0, f"the crops are {list(totals)}, but the output cannot be larger than the kernel reaches")
    overlaps = all(total <= 2 * (size - 1) for total, size in zip(totals, weights.shape[2:], strict=True))
    require(overlaps or not op.on_gpu, "the GPU shifts the result when it crops as much as the kernel is wide")
    return windows.pad(image, [-(total // 2) for total in totals] + [total // 2 - total for total in totals])


@kernel("FullyConnected")
def fully_connected(op: KernelContext, x: Array, weights: Array, bias: Array | None = None) -> Array:
    rows = op.image(x).transpose(0, 3, 1, 2)
    require(rows.shape[1:] == weights.shape[1:], f"weight rows are {weights.shape[1:]}, expected {rows.shape[1:]}")
    product = rows.reshape(len(rows), -1) @ weights.reshape(len(weights), -1).T
    return finish(op, product[:, None, None], bias)


@kernel("Pooling")
def pool(
    op: KernelContext, x: Array, *, kernels: Ints, pooling_type: int = Pooling.AVERAGE, round_mode: int = 1
) -> Array:
    image = op.image(x)
    if pooling_type == Pooling.MAX:  # it starts from the lowest finite number, and skips NaN
        image = np.fmax(image, -extremes.LARGEST)
    function = {Pooling.AVERAGE: pooling.average_pool, Pooling.MAX: pooling.max_pool}[Pooling(pooling_type)]
    return op.held(function(image, kernels, *op.call(window, image, kernels, round_mode == 1)))


@kernel("ExtractImagePatches")
def extract_image_patches(op: KernelContext, x: Array, *, kernels: Ints) -> Array:
    image = op.image(x)
    patches = windows.windows(image, kernels, *op.call(window, image, kernels))
    return op.held(patches.reshape(*patches.shape[:3], -1))
