"""Names for the array types that every numerical module passes around."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from modelbuild.base.frozen import frozen_by_identity

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = dict[str, Array]
Shape: TypeAlias = tuple[int, ...]
Chunks: TypeAlias = list[bytes | memoryview]  # a file's bytes in pieces, so that weights are never copied to be joined


@frozen_by_identity
class DeferredArray:
    """An array that each `np.asarray` computes anew. A writer that takes one at a time can reuse the same memory."""

    shape: Shape
    dtype: np.dtype[Any]
    compute: Callable[[], Array]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        return self.compute()


@cache
def dtype_name(dtype: np.dtype[Any]) -> str:
    """Returns a type's `name`, which NumPy works out slowly each time."""
    return dtype.name
