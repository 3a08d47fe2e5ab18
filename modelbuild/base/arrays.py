"""Names for the array types that every numerical module passes around."""

from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = dict[str, Array]
Shape: TypeAlias = tuple[int, ...]
Chunks: TypeAlias = list[bytes | memoryview]  # a file's bytes in pieces, so that weights are never copied to be joined


@cache
def dtype_name(dtype: np.dtype[Any]) -> str:
    """Returns a type's `name`, which NumPy works out slowly each time."""
    return dtype.name
