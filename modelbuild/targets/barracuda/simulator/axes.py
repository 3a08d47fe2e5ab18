"""Barracuda's eight axes, and the shorter lists that stand for them."""

import math
from collections.abc import Iterable, Sequence

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.errors import ModelError, require
from modelbuild.targets.barracuda.model import IMAGE_AXES, Layer

_AXES_BY_RANK = {1: (2,), 2: (2, 7), 3: (2, 6, 7), 4: IMAGE_AXES, 5: (2, 4, 5, 6, 7), 8: tuple(range(8))}
_MOST_ELEMENTS = 2**28


def spread(entries: Sequence[int], rest: int = 1) -> Shape:
    """Returns a list with an entry for each of the eight axes, from one that leaves some out."""
    require(len(entries) in _AXES_BY_RANK, lambda: f"Barracuda has no tensors of rank {len(entries)}")
    given = dict(zip(_AXES_BY_RANK[len(entries)], entries, strict=True))
    return tuple(given.get(axis, rest) for axis in range(8))


def per_axis(entries: Sequence[int], x: Array, rest: int = 1) -> Shape:
    """Returns a layer's list for the axes of `x`, which may have four entries if `x` is an image."""
    if len(entries) not in (len(compact(x.shape)), 8):
        raise ModelError(f"the list {list(entries)} does not cover the axes of {list(compact(x.shape))}")
    return spread(entries, rest)


def compact(shape: Shape) -> Shape:
    """Returns `[N, H, W, C]`, unless other axes are in use."""
    short = tuple(shape[axis] for axis in IMAGE_AXES)
    return short if spread(short) == shape else shape


def widen(x: Array) -> Array:
    return x.reshape(spread(x.shape))


def image(x: Array) -> Array:
    shape = compact(x.shape)
    require(len(shape) == 4, lambda: f"a tensor has shape {list(shape)}, expected [N, H, W, C]")
    return x.reshape(shape)


def matrix(x: Array) -> Array:
    """Returns a row for each item of the batch."""
    return image(x).reshape(x.shape[2], -1)


def vector(x: Array, length: int) -> Array:
    """Returns a bias or a scale as a vector."""
    if x.shape != spread((1, length)):
        raise ModelError(f"a dataset has shape {list(compact(x.shape))}, expected [1, 1, 1, {length}]")
    return x.ravel()


def chosen_axis(layer: Layer, *, last_by_default: bool = True) -> int:
    if layer.axis == -1 and last_by_default:
        return 7
    require(0 <= layer.axis < 8, lambda: f"Barracuda fails or miscalculates with axis {layer.axis}")
    return layer.axis


def bounded(sizes: Iterable[int]) -> Shape:
    """Checks the shape of a tensor about to be made, so that a damaged size does not exhaust memory."""
    shape = tuple(sizes)
    if min(shape) < 1 or math.prod(shape) > _MOST_ELEMENTS:
        raise ModelError(f"a tensor of shape {list(shape)} is empty or too large to simulate")
    return shape
