"""MACE's ways to say a window's padding and a resize's sampling, where it has one."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from modelbuild.base.arrays import Shape
from modelbuild.formats.mace.format import Coordinates
from modelbuild.graph.composites.bicubic import tensorflow_positions
from modelbuild.graph.shapes import extent
from modelbuild.lowering.rewrites.resizing import resize_taps, resizes_alike

SAMPLINGS: Mapping[str, dict[str, Any]] = {
    "asymmetric": {},
    "half_pixel": {"coordinate_transformation_mode": Coordinates.HALF_PIXEL},
    "align_corners": {"align_corners": 1},
}


@lru_cache(maxsize=256)  # layers repeat, and each is tried in several forms
def slid(sizes: Shape, kernel: Shape, strides: Shape, pads: Shape, dilations: Shape) -> Shape:
    """Returns the height and width of a window's result."""
    return tuple(
        (size + pads[axis] + pads[axis + 2] - extent(kernel[axis], dilations[axis])) // strides[axis] + 1
        for axis, size in enumerate(sizes)
    )


@lru_cache(maxsize=256)
def padding_totals(
    sizes: Shape, kernel: Shape, strides: Shape, pads: Shape, dilations: Shape, *, ceil: bool = False
) -> Shape | None:
    """Returns each axis's total padding, if MACE can say it. MACE puts half of the total, rounded down, first."""
    wanted, totals = slid(sizes, kernel, strides, pads, dilations), []
    for axis, size in enumerate(sizes):
        room = size - extent(kernel[axis], dilations[axis])
        slack = strides[axis] - 1 if ceil else 0
        options = (2 * pads[axis], 2 * pads[axis] + 1)
        totals += [t for t in options if room + t >= 0 and (room + t + slack) // strides[axis] + 1 == wanted[axis]][:1]
    return tuple(totals) if len(totals) == 2 else None


def pool_padding(
    sizes: Shape, kernel_shape: Shape, strides: Shape, pads: Shape, dilations: Shape
) -> dict[str, Any] | None:
    for ceil in (False, True):
        if totals := padding_totals(sizes, kernel_shape, strides, pads, dilations, ceil=ceil):
            return {"padding_values": totals, "round_mode": int(ceil)}
    return None


def sampling(sizes: Shape, attrs: Mapping[str, Any]) -> dict[str, Any] | None:
    """Returns the arguments with which MACE's nearest or bilinear resize reads the same cells as a Resize."""
    for coordinates, arguments in SAMPLINGS.items():
        if attrs["mode"] == "linear" and resizes_alike(sizes, attrs, mode="linear", coordinates=coordinates):
            return arguments
        if attrs["mode"] == "nearest" and _picks_alike(sizes, attrs, coordinates):
            return arguments
    return None


def _picks_alike(sizes: Shape, attrs: Mapping[str, Any], coordinates: str) -> bool:
    # MACE's float32 arithmetic is TensorFlow's. The last bit decides wherever a position falls on a boundary.
    for old, new, (wanted, _) in zip(sizes, attrs["size"], resize_taps(sizes, **attrs), strict=True):
        positions = tensorflow_positions(old, new, coordinates).astype(np.float64)
        picked = np.floor(positions + (0.5 if coordinates == "align_corners" else 0))
        if not np.array_equal(np.minimum(picked, old - 1), wanted[0]):
            return False
    return True
