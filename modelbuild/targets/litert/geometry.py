"""The ways of padding, cropping and sampling that LiteRT's options can express."""

from collections.abc import Mapping
from itertools import product
from operator import add
from typing import Any

import numpy as np

from modelbuild.base.arrays import Shape
from modelbuild.graph import Node
from modelbuild.graph.shapes import extent, same_pads, simplest_transposition
from modelbuild.lowering.rewrites.resizing import resize_taps, resizes_alike

MAX_TRANSPOSED_RANK = 6
_SAMPLINGS: dict[str, dict[str, bool]] = {
    "half_pixel": {"half_pixel_centers": True},
    "asymmetric": {},
    "align_corners": {"align_corners": True},
}


def padding(sizes: Shape, kernel: Shape, strides: Shape, pads: Shape, dilations: Shape) -> str | None:
    """Returns the padding of a convolution or a pool that gives these pads, if there is one."""
    if not any(pads):
        return "VALID"
    return "SAME" if pads == same_pads(sizes, kernel, strides, dilations) else None


def growth_to_same(sizes: Shape, kernel: Shape, strides: Shape, pads: Shape) -> Shape | None:
    """Returns how many cells each axis must gain, where no window reaches, for SAME padding to start as these pads."""

    def fits(extra: Shape) -> bool:
        same = same_pads(tuple(map(add, sizes, extra)), kernel, strides, (1, 1))
        return same[:2] == pads[:2] and all(
            not pads[2 + at] or (not extra[at] and same[2 + at] == pads[2 + at]) for at in (0, 1)
        )

    return next(filter(fits, product(*map(range, strides))), None)


def sizes_to_pool(conv: Node, kernel: Shape, strides: Shape) -> Shape:
    """Returns how small less padding can make a Conv's result, if an unpadded pool is to keep all its windows."""
    (image, weight, _), attrs, sizes = conv.operands, conv.attrs, []
    for axis, size in enumerate(conv.result.dims[2:]):
        room = image.dims[2 + axis] + attrs["pads"][axis] - extent(weight.dims[2 + axis], attrs["dilations"][axis])
        sizes.append(max(size - (size - kernel[axis]) % strides[axis], room // attrs["strides"][axis] + 1))
    return tuple(sizes)


def cropping(kernel: Shape, strides: Shape, pads: Shape) -> str | None:
    """Does the same for a transposed convolution."""
    if not any(pads):
        return "VALID"
    totals = [size - stride for size, stride in zip(kernel, strides, strict=True)]
    return "SAME" if pads == (*(total // 2 for total in totals), *(total - total // 2 for total in totals)) else None


def repeats(sizes: Shape, attrs: Mapping[str, Any]) -> Shape | None:
    """Returns how often a Resize repeats each row and each column, if that is all that it does."""
    if attrs["mode"] != "nearest":
        return None
    times = tuple(new // old for old, new in zip(sizes, attrs["size"], strict=True))
    along = zip(sizes, times, resize_taps(sizes, **attrs), strict=True)
    return times if all(np.array_equal(taps[0][0], np.arange(old).repeat(n)) for old, n, taps in along) else None


def bilinear_sampling(sizes: Shape, attrs: Mapping[str, Any]) -> dict[str, bool] | None:
    """Returns the options of the RESIZE_BILINEAR that gives a Resize's numbers, if there is one."""
    if attrs["mode"] != "linear":
        return None
    alike = (name for name in _SAMPLINGS if resizes_alike(sizes, attrs, mode="linear", coordinates=name))
    return _SAMPLINGS.get(next(alike, ""))


def is_plain_transposition(node: Node) -> bool:
    """Tells whether a Transpose has no more axes than it needs, and few enough for TRANSPOSE."""
    x, perm = node.operands[0], node.attrs["perm"]
    return x.rank <= MAX_TRANSPOSED_RANK and simplest_transposition(x.dims, perm)[1] == perm
