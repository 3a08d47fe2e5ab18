"""Which input cells a Resize reads along one axis, and with what weights."""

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
) -> tuple[Array, Array]:
    """Returns indices and weights, both `[taps, new]`: cell i of the result is the weighted sum of column i."""
    position = _positions(old, new, coordinates, scale)
    if mode == "nearest":
        nearest = _ROUNDINGS[rounding](position)
        return np.clip(nearest, 0, old - 1).astype(np.int64)[None], np.ones((1, new))
    reach = np.arange(0, 2) if mode == "linear" else np.arange(-1, 3)
    indices = np.floor(position).astype(np.int64) + reach[:, None]
    distance = np.abs(indices - position)
    weights = 1 - distance if mode == "linear" else _cubic(distance, cubic_a)
    if exclude_outside:
        weights *= (indices >= 0) & (indices < old)
        weights /= weights.sum(axis=0)
    return np.clip(indices, 0, old - 1), weights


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
        "pytorch_half_pixel": centred * (new > 1),
        "half_pixel_symmetric": old / 2 * (1 - new / (ratio * old)) + (index + 0.5) / ratio - 0.5,
    }
    return np.asarray(positions[coordinates], np.float64)


def _cubic(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return np.where(distance <= 1, near, far)
