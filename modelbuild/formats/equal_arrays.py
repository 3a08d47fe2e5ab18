"""Finding a constant again by its content, so that tied weights are stored once."""

import hashlib
from collections.abc import Hashable
from typing import Generic, TypeVar

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.formats.row_major import flat_bytes

T = TypeVar("T")

_SAMPLED = 64
_MOST_COMPARED = 4


class EqualArrays(Generic[T]):
    """Maps arrays to entries. Only arrays that agree on a sample of their elements are read whole."""

    def __init__(self) -> None:
        self._alike: dict[Hashable, list[tuple[Array, T]]] = {}
        self._by_digest: dict[Hashable, T] = {}  # the rest of a crowd, such as sparse weights whose samples are all 0

    def get(self, array: Array) -> T | None:
        bits = f"u{array.itemsize}"  # which tell 0 from -0, and find NaN equal to itself
        alike = self._alike.get(sample := _sample(array), ())
        for other, entry in alike:
            if other is array or np.array_equal(other.view(bits), array.view(bits)):
                return entry
        return self._by_digest.get((sample, _digest(array))) if len(alike) == _MOST_COMPARED else None

    def add(self, array: Array, entry: T) -> T:
        if len(alike := self._alike.setdefault(sample := _sample(array), [])) < _MOST_COMPARED:
            alike.append((array, entry))
        else:
            self._by_digest.setdefault((sample, _digest(array)), entry)
        return entry


def _digest(array: Array) -> bytes:
    return hashlib.sha256(flat_bytes(array).data).digest()


def _sample(array: Array) -> Hashable:
    # An odd step, since an even one could stay in one column.
    return array.shape, array.dtype, array.flat[:: array.size // _SAMPLED | 1].tobytes()
