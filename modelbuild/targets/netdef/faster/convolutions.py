"""Ungrouped convolutions as 1x1 ones, whose matrix product is MACE's fastest kernel. No form adds a zero weight."""

import math
from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.targets.netdef.emitter import arithmetic, spatial
from modelbuild.targets.netdef.emitter.net import NetBuilder
from modelbuild.targets.netdef.emitter.tensors import BufferView
from modelbuild.targets.netdef.faster import planes
from modelbuild.targets.netdef.faster.planes import CHANNELS, COLUMNS, ROWS, Window

_LONGEST_KERNEL = 64  # each of its columns takes operators of its own, and each row a list of indices
_ELEMENTS_AT_ONCE = 2**17  # of an intermediate tensor, unless one column of the kernel needs more
_MOST_BANDS = 16  # each takes operators of its own

# Yields the terms of a convolution's result, for some rows of the padded image and the windows down and across them.
_Parts: TypeAlias = Callable[[BufferView, Window, Window], Iterator[BufferView]]


def by_patches(net: NetBuilder, x: BufferView, weight: BufferView, bias: BufferView, **attrs: Any) -> BufferView | None:
    """Copies each window into the channels (im2col), and multiplies. It suits few input channels."""

    def parts(band: BufferView, down: Window, across: Window) -> Iterator[BufferView]:
        columns = planes.columns(net, band, across)
        for taps in _portions(across, x.dims[0] * x.dims[CHANNELS] * down.kernel * down.results * across.results):
            patches = _rows_as_channels(net, planes.joined(net, list(islice(columns, len(taps)))), down)
            matrix = weight.array[..., taps].transpose(0, 3, 1, 2).reshape(weight.dims[0], -1)
            yield _pointwise(net, patches, matrix, bias.array if taps[0] == 0 else np.zeros(len(matrix)))

    return _in_bands(net, parts, x, weight, **attrs) if _fits(weight, **attrs) else None


def by_columns(net: NetBuilder, x: BufferView, weight: BufferView, bias: BufferView, **attrs: Any) -> BufferView | None:
    """Multiplies by each column of the kernel, and adds up the shifted results. It suits few output channels."""
    if not _fits(weight, **attrs) or attrs["strides"][1] > 1:
        return None

    def parts(band: BufferView, down: Window, across: Window) -> Iterator[BufferView]:
        rows, outputs = _rows_as_channels(net, band, down), weight.dims[0]
        for taps in _portions(across, math.prod(rows.dims[:CHANNELS]) * outputs):
            matrix = weight.array[..., taps].transpose(3, 0, 1, 2).reshape(len(taps) * outputs, -1)
            products = _pointwise(net, rows, matrix, np.zeros(len(matrix)))
            for index, tap in enumerate(taps):
                own = planes.taken(net, products, CHANNELS, range(index * outputs, (index + 1) * outputs))
                yield planes.taken(net, own, COLUMNS, across.cells(tap))

    total = _in_bands(net, parts, x, weight, **attrs)
    return arithmetic.add(net, total, bias) if bias.array.any() else total


def _in_bands(net: NetBuilder, parts: _Parts, x: BufferView, weight: BufferView, **attrs: Any) -> BufferView:
    """Adds up the parts for one band of rows at a time, since they hold a copy of each row for each tap."""
    down, across = planes.windows(x, weight.dims[2:], **attrs)
    image = planes.padded(net, x, down, across)
    copies = math.prod(image.dims) // image.dims[ROWS] * down.kernel * down.results
    worthwhile = math.isqrt(copies // weight.array.size) or 1  # MACE packs the weights anew for each band
    height = math.ceil(down.results / min(math.ceil(copies / _ELEMENTS_AT_ONCE), worthwhile, _MOST_BANDS))
    sums = []
    for first in range(0, down.results, height):
        window, top = down._replace(results=min(height, down.results - first)), first * down.stride
        band = planes.taken(net, image, ROWS, range(top, top + window.span)) if height < down.results else image
        sums.append(reduce(partial(arithmetic.add, net), parts(band, window, across)))
    return planes.joined(net, sums, ROWS)


def _fits(weight: BufferView, *, group: int, strides: Shape, **_: Any) -> bool:
    is_pointwise = weight.dims[2:] == strides == (1, 1)
    return group == 1 and not is_pointwise and max(weight.dims[2:]) <= _LONGEST_KERNEL


def _portions(across: Window, elements: int) -> list[range]:
    """Divides the kernel's columns, each of which makes so many elements, to bound the memory."""
    most = max(_ELEMENTS_AT_ONCE // elements, 1)
    return [range(across.kernel)[first : first + most] for first in range(0, across.kernel, most)]


def _rows_as_channels(net: NetBuilder, x: BufferView, down: Window) -> BufferView:
    """Returns, for each channel, the rows that each tap reads."""
    batch, _, width, channels = x.dims
    cells = [row for tap in range(down.kernel) for row in down.cells(tap)] if down.kernel > 1 else down.cells(0)
    rows = planes.taken(net, x, ROWS, cells)
    return planes.regrouped(net, rows, batch, down.results, width, channels * down.kernel)


def _pointwise(net: NetBuilder, x: BufferView, matrix: Array, bias: Array) -> BufferView:
    return spatial.conv(net, x, BufferView.constant(matrix[..., None, None]), BufferView.constant(bias))
