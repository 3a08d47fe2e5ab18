"""Finding a constant again by its content, so that tied weights are stored once."""

from collections.abc import Hashable
from typing import Generic, TypeVar

import numpy as np

from modelbuild.base.arrays import Array

T = TypeVar("T")

_SAMPLED = 64


class EqualArrays(Generic[T]):
    """Maps arrays to entries. Only arrays that agree on a sample of their elements are compared whole."""

    def __init__(self) -> None:
        self._alike: dict[Hashable, list[tuple[Array, T]]] = {}

    def get(self, array: Array) -> T | None:
        bits = f"u{array.itemsize}"  # which tell 0 from -0, and find NaN equal to itself
        alike = self._alike.get(_sample(array), ())
        return next((entry for other, entry in alike if np.array_equal(other.view(bits), array.view(bits))), None)

    def add(self, array: Array, entry: T) -> T:
        self._alike.setdefault(_sample(array), []).append((array, entry))
        return entry


def _sample(array: Array) -> Hashable:
    # An odd step, since an even one could stay in one column.
    return array.shape, array.dtype, array.flat[:: array.size // _SAMPLED | 1].tobytes()
