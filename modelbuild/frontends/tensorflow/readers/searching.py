"""Searches in sorted sequences."""

from collections.abc import Sequence

import numpy as np

from modelbuild.base.errors import require
from modelbuild.frontends.tensorflow.readers.table import filled_like, reads
from modelbuild.graph import Builder, Value, core_type, decompositions
from modelbuild.graph.shapes import fixed_size

_LONGEST_SCANNED = 64  # a longer sequence is bisected, so that memory does not grow with it


@reads("Bucketize")
def bucketize(g: Builder, x: Value, *, boundaries: Sequence[float]) -> Value:
    edges = g.constant(boundaries, np.float32)
    return g.Cast(_place(g, edges, g.Cast(x, to="float32"), after_equals=True), to="int32")


@reads("LowerBound", "UpperBound")
def search_sorted(g: Builder, sequences: Value, x: Value, *, op: str, out_type: str = "int32") -> Value:
    """Finds where each row of `x` would go in its own row of `sequences`."""
    fits = sequences.rank == x.rank == 2 and sequences.dims[0] == x.dims[0]
    require(fits, f"the operands are {sequences} and {x}, expected matrices with as many rows")
    is_shared = x.dims[0] == 1
    sequence = decompositions.squeeze(g, sequences, [0]) if is_shared else decompositions.unsqueeze(g, sequences, [1])
    return g.Cast(_place(g, sequence, x, after_equals=op == "UpperBound"), to=core_type(out_type))


def _place(g: Builder, sequence: Value, x: Value, *, after_equals: bool) -> Value:
    """Counts the entries along the sequence's last axis that come before each value. NaN goes where C++ puts it."""

    def comes_before(entry: Value, value: Value) -> Value:
        return g.Cast(g.Not(g.Less(value, entry)) if after_equals else g.Less(entry, value), to="int32")

    length, zeros = fixed_size(sequence.dims, -1), filled_like(g, 0, g.Cast(x, to="int32"))
    if not length:
        return zeros
    if sequence.rank > 1 or length <= _LONGEST_SCANNED:
        hits = comes_before(sequence, decompositions.unsqueeze(g, x, [-1]))
        return decompositions.reduce(g, "ReduceSum", hits, [-1], keepdims=False)
    place = zeros
    while length > 1:  # the answer lies between `place` and `place + length`
        half = length // 2
        place = g.Add(place, g.Mul(comes_before(g.Gather(sequence, g.Add(place, half - 1), axis=0), x), half))
        length -= half
    return g.Add(place, comes_before(g.Gather(sequence, place, axis=0), x))
