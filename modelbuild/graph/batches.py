"""The dynamic batch: shape arithmetic on it, and binding it to a size.

A shape that holds the batch is folded once for each of a few batch sizes. A size that comes out proportional to them
is a multiple of the batch; anything else is refused, and the frontend then binds the batch.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from modelbuild.base.arrays import Shape
from modelbuild.base.errors import ModelError, require
from modelbuild.graph.builder import Builder, varying
from modelbuild.graph.shapes import at_batch, inferred_size, is_dynamic, shown, with_size
from modelbuild.graph.structure import Graph, Origin, Value

_PROBES = (1, 2, 7, 4099)


def shape_of(x: Value, element: DTypeLike = np.int64) -> Value:
    """Returns a value's shape, as a tensor that folds."""
    return varying([np.array(at_batch(x.dims, batch), element) for batch in _PROBES])


def sizes_in(shape: Value) -> Shape:
    """Returns the sizes that a tensor holds, with -k for k times the dynamic batch."""
    entries = _entries(shape)
    require(all(size >= 0 for size, _ in entries), lambda: f"a size is negative in {[size for size, _ in entries]}")
    return tuple(-size if per_batch else size for size, per_batch in entries)


def reshape_target(x: Value, shape: Value, *, zero_copies: bool) -> Shape:
    """Returns the shape that a source's Reshape asks for. -1 is inferred and, if `zero_copies`, 0 keeps a size."""
    entries = _entries(shape)
    inferred = [axis for axis, (size, _) in enumerate(entries) if size < 0]
    require(len(inferred) <= 1, f"more than one size is left to infer: those of axes {inferred}")
    dims = tuple(-size if per_batch else size for size, per_batch in entries)
    if zero_copies:
        require(all(dims[x.rank :]), lambda: f"the shape {shown(dims)} copies an axis that {shown(x.dims)} lacks")
        dims = tuple(size or x.dims[axis] for axis, size in enumerate(dims))
    for axis in inferred:
        dims = with_size(dims, axis, inferred_size(x.dims, dims[:axis] + dims[axis + 1 :]))
    return dims


def _entries(shape: Value) -> Sequence[tuple[int, bool]]:
    """Returns each entry at batch 1, and whether it grows with the batch."""
    if not shape.by_batch:
        return [(int(size), False) for size in shape.array.ravel()]
    entries = []
    for sizes in np.reshape(shape.by_batch, (len(_PROBES), -1)).T:
        grows = bool((sizes != sizes[0]).any())
        if grows and (sizes != sizes[0] * np.array(_PROBES)).any():
            raise ModelError(f"a size is {sizes.tolist()} for batches of {_PROBES}, no multiple of the dynamic batch")
        entries.append((int(sizes[0]), grows))
    return entries


def has_dynamic_batch(graph: Graph) -> bool:
    return any(is_dynamic(value.dims) for value in graph.feeds)


def bind_batch(graph: Graph, batch: int = 1) -> Graph:
    """Returns the graph with a fixed batch. A graph that has one already is returned as it is."""
    if not has_dynamic_batch(graph):
        return graph
    g = Builder(graph.emptied())
    bound = {value: g.input(value.label, at_batch(value.dims, batch), value.element) for value in graph.feeds}
    for node in graph:
        g.sources = node.sources
        changes = {"shape": at_batch(node.attrs["shape"], batch)} if node.op_type == "Reshape" else {}
        results = g.repeat(node, *(bound.get(value, value) for value in node.operands), **changes)
        for old, new in zip(node.results, results, strict=True):
            bound[old] = new
            if new.producer is not None and new.is_anonymous:
                new.name = old.name
                new.moved = old.moved and Origin(at_batch(old.moved.dims, batch), old.moved.perm)
    for value in graph.fetches:
        g.output(bound[value], value.label)
    return g.finish()
