"""Names for the array types that every numerical module passes around."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = dict[str, Array]
Shape: TypeAlias = tuple[int, ...]
Chunks: TypeAlias = list[bytes | memoryview]  # a file's bytes in pieces, so that weights are never copied to be joined
