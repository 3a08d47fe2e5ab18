"""Operators that choose entries by their values."""

from modelbuild.frontends.onnx.readers.table import number, reads
from modelbuild.graph import Builder, Value, selection


@reads("TopK")
def top_k(
    g: Builder, x: Value, count: Value | None = None, *, k: int = 1, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Value, Value]:
    """Finds the best entries. With sorted=0 they may come in any order, so they are sorted all the same."""
    return selection.top_k(g, x, k if count is None else number(count), axis=axis, largest=bool(largest))
