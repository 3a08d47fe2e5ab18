"""Cutting and regrouping an image where the CPU holds it, as NCHW planes. Shapes and axes are still given as NHWC."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from modelbuild.base.arrays import Shape
from modelbuild.graph.shapes import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, extent, permuted, with_size
from modelbuild.targets.netdef.emitter import geometry
from modelbuild.targets.netdef.emitter.net import KernelLayout, NetBuilder
from modelbuild.targets.netdef.emitter.tensors import BufferView, integers

BATCH, ROWS, COLUMNS, CHANNELS = range(4)


class Window(NamedTuple):
    """How a convolution or a pool slides along one axis."""

    kernel: int
    stride: int
    dilation: int
    before: int  # the padding
    results: int

    @property
    def span(self) -> int:
        """How many cells it reads, padding included."""
        return extent(self.results, self.stride) + extent(self.kernel, self.dilation) - 1

    def cells(self, tap: int) -> range:
        """Returns the cells of the padded input that one tap of the kernel reads."""
        return range(tap * self.dilation, tap * self.dilation + self.results * self.stride, self.stride)


def windows(x: BufferView, kernel: Shape, *, strides: Shape, pads: Shape, dilations: Shape, **_: Any) -> list[Window]:
    """Returns the window along the rows, and along the columns."""
    results = geometry.slid(x.dims[1:3], kernel, strides, pads, dilations)
    return list(map(Window, kernel, strides, dilations, pads, results))


def is_planar(x: BufferView) -> bool:
    return x.is_image and x.rank == 4 and x.dims == x.buffer.dims


def taken(net: NetBuilder, x: BufferView, axis: int, cells: Sequence[int], *, planar: bool = True) -> BufferView:
    """Returns some cells of one axis: by Slice for a range of step 1, or else by Gather. Neither remaps its axis."""
    if cells == range(x.dims[axis]):
        return x
    dims = with_size(x.dims, axis, len(cells))
    layout, axis = (KernelLayout.IMAGE, TO_CHANNELS_LAST[axis]) if planar else (KernelLayout.PLAIN, axis)
    if cells == range(cells[0], cells[-1] + 1):
        return net.add("Slice", [x], dims, layout, starts=[cells[0]], ends=[cells[-1] + 1], axes=[axis])
    return net.add("Gather", [x, integers(cells)], dims, layout, axis=axis)


def regrouped(net: NetBuilder, x: BufferView, *dims: int) -> BufferView:
    """Returns a view of the planes' memory in another shape."""
    if dims == x.dims:
        return x
    held = permuted(dims, TO_CHANNELS_FIRST) if len(dims) == 4 else dims  # MACE 1.0 would not remap it
    inputs = [x, integers(held)] if net.options.version == "1.0" else [x]
    return net.add("Reshape", inputs, dims, KernelLayout.IMAGE, dim=held)


def joined(net: NetBuilder, parts: Sequence[BufferView], axis: int = CHANNELS) -> BufferView:
    if len(parts) == 1:
        return parts[0]
    dims = with_size(parts[0].dims, axis, sum(part.dims[axis] for part in parts))
    return net.add("Concat", parts, dims, KernelLayout.IMAGE, axis=axis, has_data_format=1)


def padded(net: NetBuilder, x: BufferView, down: Window, across: Window, value: float = 0.0) -> BufferView:
    """Returns the image with room for both windows, and with rows of whole strides."""
    batch, height, width, channels = x.dims
    height = max(down.before + height, down.span)
    width = math.ceil(max(across.before + width, across.span) / across.stride) * across.stride
    if (height, width) == x.dims[1:3]:
        return x
    below, after = height - down.before - x.dims[ROWS], width - across.before - x.dims[COLUMNS]
    paddings = [0, 0, down.before, below, across.before, after, 0, 0]
    dims = (batch, height, width, channels)
    return net.add("Pad", [x], dims, KernelLayout.IMAGE, paddings=paddings, constant_value=value, has_data_format=1)


def columns(net: NetBuilder, x: BufferView, across: Window) -> Iterator[BufferView]:
    """Yields, for each tap across a padded image, the columns that it reads."""
    (batch, height, width, channels), stride = x.dims, across.stride
    if stride > 1:  # one Transpose sorts the columns by their remainder, far faster than a strided copy
        count = math.prod(x.dims) // stride
        sorted_columns = net.add("Transpose", [regrouped(net, x, count, stride)], (stride, count), dims=(1, 0))
        x = regrouped(net, sorted_columns, stride * batch, height, width // stride, channels)
    phase = cache(lambda remainder: taken(net, x, BATCH, range(remainder * batch, (remainder + 1) * batch)))
    for tap in range(across.kernel):
        first, remainder = divmod(tap * across.dilation, stride)
        yield taken(net, phase(remainder), COLUMNS, range(first, first + across.results))
