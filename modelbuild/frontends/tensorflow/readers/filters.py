"""The filters of ScaleAndTranslate, as taps along one axis."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import require
from modelbuild.graph import check_folded_size


def _lanczos(radius: int, distance: Array) -> Array:
    return np.sinc(distance) * np.sinc(distance / radius)


def _cubic(b: float, c: float, distance: Array) -> Array:
    """Computes one of Mitchell and Netravali's family of cubics."""
    near = np.polyval([12 - 9 * b - 6 * c, 12 * b + 6 * c - 18, 0, 6 - 2 * b], distance)
    far = np.polyval([-b - 6 * c, 6 * b + 30 * c, -12 * b - 48 * c, 8 * b + 24 * c], distance)
    return np.where(distance < 1, near, far) / 6


# Each filter's radius, and its weight at a distance up to that.
FILTERS: dict[str, tuple[float, Callable[[Array], Array]]] = {
    "box": (0.5, lambda distance: np.where(distance == 0.5, 0.5, 1.0)),
    "gaussian": (1.5, lambda distance: np.exp(-2 * distance**2) * (distance < 1.5)),
    "keyscubic": (2, partial(_cubic, 0, 0.5)),
    **{f"lanczos{radius}": (radius, partial(_lanczos, radius)) for radius in (1, 3, 5)},
    "mitchellcubic": (2, partial(_cubic, 1 / 3, 1 / 3)),
    "triangle": (1, lambda distance: 1 - distance),
}


def filter_taps(old: int, new: int, scale: float, shift: float, name: str, *, antialias: bool) -> tuple[Array, Array]:
    """Returns indices and weights, as `resampling.taps` does. A cell whose centre lies outside the input is zero."""
    require(
        0 < scale < math.inf and math.isfinite(shift), f"{scale=} and {shift=}, expected finite and a scale above 0"
    )
    radius, weigh = FILTERS[name]
    # In float32, as TensorFlow computes them: whether a cell is on the edge of a filter depends on it.
    step = np.float32(1) / np.float32(scale)
    width = max(step, np.float32(1)) if antialias else np.float32(1)
    centres = step * (np.arange(new, dtype=np.float32) + 0.5) - step * np.float32(shift)
    count = min(2 * math.ceil(radius * width) + 1, old)
    check_folded_size((count, new), np.dtype(np.float64))
    indices = np.ceil(centres - radius * width - 0.5).clip(0, old - 1).astype(np.int64) + np.arange(count)[:, None]
    distances = np.abs((indices.astype(np.float32) + 0.5 - centres) * (1 / width)).astype(np.float64)
    weights = weigh(distances).round(12) * ((distances <= radius) & (indices < old) & (centres >= 0) & (centres <= old))
    require(weights.any(), f"{scale=} and {shift=} move the whole image out of the result")
    totals = weights.sum(axis=0)
    return np.minimum(indices, old - 1), weights / np.where(totals == 0, 1, totals)
