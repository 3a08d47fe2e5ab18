"""Depthwise convolutions. MACE's are scalar, except for the 3x3 windows of stride 1 or 2 that touch no padding."""

import math
from collections.abc import Iterator
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.targets.netdef.emitter import arithmetic, spatial
from modelbuild.targets.netdef.emitter.net import NetBuilder
from modelbuild.targets.netdef.emitter.tensors import BufferView
from modelbuild.targets.netdef.faster import planes
from modelbuild.targets.netdef.faster.planes import CHANNELS, COLUMNS, ROWS, Window

_MOST_PARTS = 32  # of a sum, since each takes operators of its own


def by_taps(net: NetBuilder, x: BufferView, weight: BufferView, bias: BufferView, **attrs: Any) -> BufferView | None:
    """Adds up a shifted and scaled copy of the image for each tap."""
    if not _fits(weight, **attrs) or weight.dims[0] != x.dims[CHANNELS] or math.prod(weight.dims[2:]) > _MOST_PARTS:
        return None
    down, across = planes.windows(x, weight.dims[2:], **attrs)

    def parts() -> Iterator[BufferView]:
        for j, column in enumerate(planes.columns(net, planes.padded(net, x, down, across), across)):
            for i in range(down.kernel):
                cells, scale = planes.taken(net, column, ROWS, down.cells(i)), weight.array[:, 0, i, j]
                shift = np.zeros(len(scale)) if i or j else bias.array
                yield spatial.batch_normalization(net, cells, BufferView.constant(scale), BufferView.constant(shift))

    return reduce(partial(arithmetic.add, net), parts())


def by_tiles(net: NetBuilder, x: BufferView, weight: BufferView, bias: BufferView, **attrs: Any) -> BufferView | None:
    """Pads the image beforehand, covers the kernel with 3x3 tiles, and adds up their results.

    The last tile overlaps the one before, and each takes half of the weights there. Filling it with zeros would make
    NaN of an infinity, even of one outside the window.
    """
    if not _fits(weight, **attrs) or max(attrs["dilations"]) > 1 or min(weight.dims[2:]) < 3:
        return None
    if math.prod(math.ceil(size / 3) for size in weight.dims[2:]) > _MOST_PARTS:
        return None
    wanted = planes.windows(x, weight.dims[2:], **attrs)
    stride = 2 if all(window.stride % 2 == 0 for window in wanted) else 1
    down, across = _in_blocks(wanted[0], stride, 2 // stride), _in_blocks(wanted[1], stride, 4)
    image = planes.padded(net, x, down, across)

    (tops, row_shares), (lefts, column_shares) = _tiles(down.kernel), _tiles(across.kernel)
    shared = weight.array * np.outer(row_shares, column_shares)
    height, width = (window._replace(kernel=3).span for window in (down, across))

    def parts() -> Iterator[BufferView]:
        no_shift = BufferView.constant(np.zeros(bias.dims))
        for left in lefts:
            strip = planes.taken(net, image, COLUMNS, range(left, left + width)) if len(lefts) > 1 else image
            for top in tops:
                cells = planes.taken(net, strip, ROWS, range(top, top + height))
                tile = BufferView.constant(shared[:, :, top : top + 3, left : left + 3])
                shift = no_shift if top or left else bias
                yield spatial.conv(net, cells, tile, shift, strides=(stride, stride), group=attrs["group"])

    total = reduce(partial(arithmetic.add, net), parts())
    for axis, window in zip((ROWS, COLUMNS), wanted, strict=True):
        total = planes.taken(net, total, axis, window._replace(stride=window.stride // stride).cells(0))
    return total


def _fits(weight: BufferView, *, group: int, **_: Any) -> bool:
    # MACE's own kernel skips the padding, where these forms multiply it by the weights.
    return group > 1 and bool(np.isfinite(weight.array).all())


def _in_blocks(window: Window, stride: int, block: int) -> Window:
    """Returns a window of this finer stride that has all of the results, and fills NEON's blocks."""
    results = (window.results - 1) * window.stride // stride + 1
    return window._replace(stride=stride, results=results + -results % block)


@cache
def _tiles(kernel: int) -> tuple[list[int], Array]:
    """Returns the first tap of each tile along an axis, and the share of each tap that a tile takes."""
    firsts = [min(first, kernel - 3) for first in range(0, kernel, 3)]
    return firsts, 1 / np.bincount([first + tap for first in firsts for tap in range(3)])
