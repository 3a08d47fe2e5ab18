"""Which input cells a Resize reads along one axis, and with what weights."""

import math
from collections.abc import Callable

import numpy as np

from modelbuild.base.arrays import Array

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
}


def taps(
    old: int,
    new: int,
    *,
    mode: str,
    coordinates: str = "half_pixel",
    rounding: str = "floor",
    scale: float | None = None,
    cubic_a: float = -0.75,
    exclude_outside: bool = False,
    antialias: bool = False,
) -> tuple[Array, Array]:
    """Returns indices and weights, both `[taps, new]`: cell i of the result is the weighted sum of column i."""
    position = _positions(old, new, coordinates, scale)
    if mode == "nearest":
        nearest = _ROUNDINGS[rounding](position)
        return np.clip(nearest, 0, old - 1).astype(np.int64)[None], np.ones((1, new))
    shrink = min(scale or new / old, 1) if antialias else 1
    support = 1 if mode == "linear" else 2
    reach = math.ceil(support / shrink)
    indices = np.floor(position).astype(np.int64) + np.arange(1 - reach, 1 + reach)[:, None]
    distance = np.abs(indices - position) * shrink
    weights = np.where(distance > support, 0, 1 - distance if mode == "linear" else _cubic(distance, cubic_a))
    if exclude_outside:
        weights *= (indices >= 0) & (indices < old)
    if exclude_outside or antialias:
        weights /= weights.sum(axis=0)
    return np.clip(indices, 0, old - 1), weights


def area_taps(old: int, new: int, *, align_corners: bool = False) -> tuple[Array, Array]:
    """Returns the taps that weigh each input cell by how much of it an output cell covers."""
    corners = int(align_corners and min(old, new) > 1)
    step = (old - corners) / (new - corners)
    starts = np.arange(new) * step
    indices = np.floor(starts).astype(np.int64) + np.arange(math.ceil(step) + 1)[:, None]
    covered = np.minimum(indices + 1, starts + step) - np.maximum(indices, starts)
    return np.minimum(indices, old - 1), np.maximum(covered, 0) / step


def matrix(old: int, indices: Array, weights: Array) -> Array:
    """Returns taps as an `[old, new]` matrix, in which two forms of one resampling are equal."""
    dense = np.zeros((old, indices.shape[1]))
    np.add.at(dense, (indices, np.arange(indices.shape[1])), weights)
    return dense


def _positions(old: int, new: int, coordinates: str, scale: float | None) -> Array:
    # In float32, as the source frameworks compute them: a nearest neighbour on a boundary depends on it.
    ratio = np.float32(new) / np.float32(old) if scale is None else np.float32(scale)
    index = np.arange(new, dtype=np.float32)
    centred = (index + 0.5) / ratio - 0.5
    positions = {
        "asymmetric": index / ratio,
        "align_corners": index * (old - 1) / max(new - 1, 1),
        "half_pixel": centred,
        "tf_half_pixel_for_nn": (index + 0.5) / ratio,
        "pytorch_half_pixel": centred * (new > 1),
        "half_pixel_symmetric": old / 2 * (1 - new / (ratio * old)) + (index + 0.5) / ratio - 0.5,
    }
    return np.asarray(positions[coordinates], np.float64)


def _cubic(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return np.where(distance <= 1, near, far)
