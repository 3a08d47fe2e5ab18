"""Sliding windows over the height and width of an NHWC image."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from modelbuild.base.arrays import Array
from modelbuild.base.errors import ModelError

Pair: TypeAlias = Sequence[int]  # height, width
Pads: TypeAlias = Sequence[int]  # top, left, bottom, right

ONES = (1, 1)
NO_PADS = (0, 0, 0, 0)


def extent(kernel: int, dilation: int) -> int:
    """Returns how many cells a dilated kernel spans."""
    return (kernel - 1) * dilation + 1


def pad(x: Array, pads: Pads, fill: float = 0) -> Array:
    """Adds a border of `fill`. A negative amount crops."""
    top, left, bottom, right = (max(amount, 0) for amount in pads)
    if top or left or bottom or right:
        batch, height, width, channels = x.shape  # np.pad takes longer to read its arguments than to pad a small image
        inner, x = x, np.full((batch, top + height + bottom, left + width + right, channels), fill, x.dtype)
        x[:, top : top + height, left : left + width] = inner
    top, left, bottom, right = (max(-amount, 0) for amount in pads)
    return x[:, top : x.shape[1] - bottom, left : x.shape[2] - right]


def windows(x: Array, kernel: Pair, strides: Pair, dilations: Pair, pads: Pads, fill: float = 0) -> Array:
    """Returns every whole window, as a view of shape [N, out H, out W, kernel H, kernel W, C]."""
    x = pad(x, pads, fill)
    span = tuple(map(extent, kernel, dilations))
    if min(*kernel, *strides, *dilations) < 1 or span[0] > x.shape[1] or span[1] > x.shape[2]:
        raise ModelError(f"a window of {list(span)} with strides {list(strides)} does not fit {list(x.shape[1:3])}")
    view = sliding_window_view(x, span, axis=(1, 2))  # type: ignore[call-overload,unused-ignore]
    picked: Array = view[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]]
    return picked.transpose(0, 1, 2, 4, 5, 3)


def taps(view: Array) -> Iterator[Array]:
    """Yields the NHWC image that each cell of the kernel sees, row by row, from the result of `windows`."""
    return (view[:, :, :, row, column] for row, column in np.ndindex(view.shape[3:5]))
