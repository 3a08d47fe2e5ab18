"""Reductions over the rows that share a segment, and counts of equal values."""

import numpy as np

from modelbuild.base.errors import require
from modelbuild.frontends.tensorflow.readers.table import filled_like, integer, reads
from modelbuild.graph import Builder, Value, decompositions
from modelbuild.graph.shapes import fixed_size, shown, with_size

_REDUCTIONS = {"Sum": "add", "Prod": "mul", "Max": "max", "Min": "min"}
_SPARSE = [f"SparseSegment{kind}" for kind in ("Sum", "Mean", "SqrtN")]


@reads(*(name for kind in _REDUCTIONS for name in (f"UnsortedSegment{kind}", f"Segment{kind}V2")))
def counted_segments(g: Builder, x: Value, ids: Value, count: Value, *, op: str) -> Value:
    return _by_segment(g, x, ids, integer(count), _REDUCTIONS[op.partition("Segment")[2].removesuffix("V2")])


@reads(*(f"Segment{kind}" for kind in (*_REDUCTIONS, "Mean")))
def sorted_segments(g: Builder, x: Value, ids: Value, *, op: str) -> Value:
    """Takes constant segments, since the last one decides the result's shape. An empty one gives 0, or 1 in Prod."""
    count, kind = int(ids.array.max()) + 1, op.removeprefix("Segment")
    result = _by_segment(g, x, ids, count, _REDUCTIONS.get(kind, "add"))
    if kind == "Mean":
        return g.Div(result, g.Max(_sizes(g, ids, result), 1))
    if kind in ("Max", "Min"):
        return g.Where(g.Equal(_sizes(g, ids, result), 0), g.constant(0, x.element), result)
    return result


@reads(*_SPARSE, *(f"{name}WithNumSegments" for name in _SPARSE))
def gathered_segments(
    g: Builder, x: Value, rows: Value, ids: Value, count: Value | None = None, *, op: str, sparse_gradient: bool = False
) -> Value:
    """Reduces picked rows, as a bag of embeddings does."""
    segments = int(ids.array.max()) + 1 if count is None else integer(count)
    sums = _by_segment(g, g.Gather(x, rows, axis=0), ids, segments, "add")
    if "Sum" in op:
        return sums
    sizes = g.Max(_sizes(g, ids, sums), 1)
    return g.Div(sums, sizes if "Mean" in op else g.Sqrt(sizes))


@reads("Bincount", "DenseBincount")
def bin_count(g: Builder, x: Value, size: Value, weights: Value, *, op: str, binary_output: bool = False) -> Value:
    """Counts the values below `size`, or adds their weights. DenseBincount counts each row of a matrix apart."""
    dims = x.dims if op == "DenseBincount" and x.rank == 2 else (x.size,)
    is_weighted = weights.size and not binary_output
    ones = filled_like(g, 1, g.Cast(x, to=weights.element))
    values, updates = (g.Reshape(tensor, shape=dims) for tensor in (x, weights if is_weighted else ones))
    return _scattered(g, values, updates, len(dims) - 1, _bin_count(size), "max" if binary_output else "add", start=0)


def _bin_count(size: Value) -> int:
    """Returns a constant size. `tf.math.bincount` clamps one that it computes, and Keras sets both bounds alike."""
    capped = size.made_by("Min")
    raised = capped and capped.operands[1].made_by("Max")
    if capped and raised and capped.operands[0].scalar == raised.operands[0].scalar is not None:
        return integer(capped.operands[0])
    return integer(size)


def _by_segment(g: Builder, x: Value, ids: Value, count: int, reduction: str) -> Value:
    """Reduces the rows of each segment. An empty one holds the reduction's neutral element."""
    require(x.dims[: ids.rank] == ids.dims, f"segment ids have shape {shown(ids.dims)}, expected a prefix of {x}")
    rows = g.Reshape(x, shape=(ids.size, *x.dims[ids.rank :]))
    column = g.Reshape(ids, shape=with_size((1,) * rows.rank, 0, ids.size))
    limits = np.finfo(x.element) if x.is_float else np.iinfo(x.element)
    start = {"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[reduction]
    return _scattered(g, column, rows, 0, count, reduction, start=start)


def _sizes(g: Builder, ids: Value, like: Value) -> Value:
    """Returns how many rows each segment has, shaped to broadcast against their reduction."""
    sizes = _by_segment(g, g.constant(np.ones(fixed_size(ids.dims, 0)), like.element), ids, like.dims[0], "add")
    return g.Reshape(sizes, shape=with_size((1,) * like.rank, 0, like.dims[0]))


def _scattered(g: Builder, ids: Value, updates: Value, axis: int, count: int, reduction: str, *, start: float) -> Value:
    """Combines the updates in `count` places along an axis. Those with any other id go to a spare place."""
    require(count > 0, f"there are {count} segments or bins, expected at least 1")
    blank = decompositions.broadcast_to(g, g.constant(start, updates.element), with_size(updates.dims, axis, count + 1))
    places = g.Where(g.Less(ids, 0), g.constant(count, ids.element), g.Min(ids, count))
    return decompositions.cut(
        g, g.ScatterElements(blank, places, updates, axis=axis, reduction=reduction), axis, 0, count
    )
