"""Operators that pick or place elements by index."""

import numpy as np

from modelbuild.base.errors import require_choice
from modelbuild.frontends.onnx.readers.table import number, reads
from modelbuild.graph import Builder, Value, check_folded_size, indexing
from modelbuild.graph.decompositions import broadcast_to, move_axis, unsqueeze
from modelbuild.graph.shapes import fixed_size


@reads("Gather")
def gather(g: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return g.Gather(x, indices, axis=axis)


reads("GatherElements")(indexing.gather_elements)
reads("GatherND")(indexing.gather_nd)
reads("ScatterElements", "Scatter")(indexing.scatter_elements)
reads("ScatterND")(indexing.scatter_nd)


@reads("TensorScatter")
def tensor_scatter(
    g: Builder, cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    require_choice("mode", mode, ("linear", "circular"))
    starts = g.constant(0) if starts is None else starts
    return indexing.update_along(g, cache, update, starts, axis=axis, circular=mode == "circular")


@reads("OneHot")
def one_hot(g: Builder, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    count, (off, on) = int(number(depth)), values.array.tolist()
    check_folded_size((count,), np.dtype(np.float32))
    whole = g.Cast(indices, to=np.int64)
    wrapped = g.Where(g.Less(whole, 0), g.Add(whole, count), whole)
    hot = g.OneHot(wrapped, depth=count, on=float(on), off=float(off))
    return g.Cast(move_axis(g, hot, -1, axis), to=values.element)


@reads("Trilu")
def triangle(g: Builder, x: Value, diagonal: Value | None = None, *, upper: int = 1) -> Value:
    rows, columns = fixed_size(x.dims, -2), fixed_size(x.dims, -1)
    check_folded_size((rows, columns), np.dtype(np.bool_))
    k = 0 if diagonal is None else number(diagonal)
    kept = ~np.tri(rows, columns, k - 1, bool) if upper else np.tri(rows, columns, k, bool)
    return g.Where(kept, x, np.zeros((), x.element))


@reads("ReverseSequence")
def reverse_sequence(g: Builder, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    steps = np.arange(fixed_size(x.dims, time_axis))
    ends = g.Reshape(g.Cast(lengths, to=np.int64), shape=(lengths.size, 1))
    order = g.Where(g.Less(steps, ends), g.Sub(ends, steps + 1), steps)
    order = unsqueeze(g, move_axis(g, order, 0, batch_axis), range(2, x.rank))
    return indexing.gather_elements(g, x, broadcast_to(g, order, x.dims), axis=time_axis)
