"""Slices, nearest resizes and maximum pools, by operators that copy whole runs of elements."""

from functools import partial, reduce
from itertools import accumulate
from typing import Any

import numpy as np

from modelbuild.base.arrays import Shape
from modelbuild.lowering.rewrites.resizing import resize_taps
from modelbuild.targets.netdef.emitter import arithmetic
from modelbuild.targets.netdef.emitter.net import NetBuilder
from modelbuild.targets.netdef.emitter.tensors import BufferView
from modelbuild.targets.netdef.faster import planes
from modelbuild.targets.netdef.faster.planes import COLUMNS, ROWS

_LOWEST = float(np.finfo(np.float32).min)  # where MACE's own pool starts
_MOST_TAPS = 16  # along both axes, since each takes operators of its own


def slice_by_axes(
    net: NetBuilder, x: BufferView, *, axes: Shape, starts: Shape, ends: Shape, steps: Shape
) -> BufferView:
    """Cuts one axis after another. StridedSlice works out the indices of each element."""
    planar = planes.is_planar(x)
    for axis, bounds in zip(axes, map(slice, starts, ends, steps), strict=True):
        x = planes.taken(net, x, axis, range(x.dims[axis])[bounds], planar=planar)
    return x


def split_by_slices(net: NetBuilder, x: BufferView, *, axis: int, sizes: Shape) -> list[BufferView]:
    bounds = zip(sizes, accumulate(sizes), strict=True)
    return [planes.taken(net, x, axis, range(end - size, end), planar=planes.is_planar(x)) for size, end in bounds]


def nearest_by_gather(net: NetBuilder, x: BufferView, **attrs: Any) -> BufferView | None:
    """Picks the columns while the rows are still few, and then copies whole rows."""
    if attrs["mode"] != "nearest":
        return None
    rows, columns = (cells[0].tolist() for cells, _ in resize_taps(x.dims[1:3], **attrs))
    for axis, cells in ((COLUMNS, columns), (ROWS, rows)):
        x = x if cells == list(range(x.dims[axis])) else planes.taken(net, x, axis, cells)
    return x


def max_pool_by_axes(net: NetBuilder, x: BufferView, *, kernel_shape: Shape, **attrs: Any) -> BufferView | None:
    """Takes the maximum of the rows that each tap reads, and then of the columns."""
    if sum(kernel_shape) > _MOST_TAPS:
        return None
    down, across = planes.windows(x, kernel_shape, **attrs)
    image, maximum = planes.padded(net, x, down, across, _LOWEST), partial(arithmetic.maximum, net)
    rows = reduce(maximum, (planes.taken(net, image, ROWS, down.cells(tap)) for tap in range(down.kernel)))
    return reduce(maximum, planes.columns(net, rows, across))
