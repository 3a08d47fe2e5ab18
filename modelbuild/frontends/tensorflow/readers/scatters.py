"""Operators that write at given positions."""

import numpy as np

from modelbuild.base.errors import require
from modelbuild.frontends.tensorflow.readers.table import reads, require_valid_indices, vector
from modelbuild.graph import Builder, Value, batches, decompositions, indexing

_REDUCTIONS = {"Update": "none", "Add": "add", "Sub": "add", "Max": "max", "Min": "min"}


@reads(*(f"TensorScatter{kind}" for kind in _REDUCTIONS))
def scatter(g: Builder, x: Value, indices: Value, updates: Value, *, op: str, bad_indices_policy: str = "") -> Value:
    require_valid_indices(bad_indices_policy)
    kind = op.removeprefix("TensorScatter")
    return indexing.scatter_nd(g, x, indices, g.Neg(updates) if kind == "Sub" else updates, reduction=_REDUCTIONS[kind])


@reads("ScatterNd")
def scatter_into_zeros(
    g: Builder, indices: Value, updates: Value, shape: Value, *, bad_indices_policy: str = ""
) -> Value:
    zeros = decompositions.broadcast_to(g, g.constant(0, updates.element), batches.sizes_in(shape))
    return scatter(g, zeros, indices, updates, op="TensorScatterAdd", bad_indices_policy=bad_indices_policy)


@reads("SparseToDense")
def sparse_to_dense(
    g: Builder, indices: Value, shape: Value, values: Value, default: Value, *, validate_indices: bool = True
) -> Value:
    tuples = indices if indices.rank == 2 else g.Reshape(indices, shape=(indices.size, 1))
    updates = decompositions.broadcast_to(g, values, tuples.dims[:1])
    return indexing.scatter_nd(g, decompositions.broadcast_to(g, default, vector(shape)), tuples, updates)


@reads("DynamicStitch", "ParallelDynamicStitch")
def stitch(g: Builder, *indices_then_parts: Value) -> Value:
    """Interleaves rows by constant indices, which decide the result's shape. The last row for a place wins."""
    count = len(indices_then_parts) // 2
    indices, parts = indices_then_parts[:count], indices_then_parts[count:]
    rows = [g.Reshape(part, shape=(at.size, *part.dims[at.rank :])) for at, part in zip(indices, parts, strict=True)]
    places = np.concatenate([at.array.ravel() for at in indices])
    distinct, from_end = np.unique(places[::-1], return_index=True)
    require(np.array_equal(distinct, np.arange(len(distinct))), "the indices leave a row of the result undefined")
    return g.Gather(g.Concat(*rows, axis=0), len(places) - 1 - from_end, axis=0)
