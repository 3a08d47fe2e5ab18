"""Scatters, on a runtime that can only gather and select.

Nothing is multiplied by a mask, so an infinity or a NaN reaches only the element that it is written to.
"""

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import require
from modelbuild.graph import Builder, Value
from modelbuild.graph.decompositions import broadcast_to, check_iterations, cut, reduce, unsqueeze
from modelbuild.graph.indexing import counted, from_start, take_along
from modelbuild.graph.operators.scatters import COMBINERS
from modelbuild.graph.shapes import is_dynamic, with_size
from modelbuild.lowering.rewrites.standard import standard

MOST_PAIRS = 2**26  # of an element and an update that may be written to it

_REDUCTIONS = {"add": "ReduceSum", "mul": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}
_NEUTRAL = {"add": 0, "mul": 1}  # the update that changes nothing; for an extreme, that is the element itself


@standard("ScatterElements")
def scatter_by_comparing(g: Builder, x: Value, indices: Value, updates: Value, *, axis: int, reduction: str) -> Value:
    """Finds the updates of each element. With no reduction, the last of them wins."""
    size, count = x.dims[axis], updates.dims[axis]
    indices = from_start(g, indices, np.array(size))
    slots = counted(with_size((1,) * x.rank, axis, size))
    can_gather = indices.size == count or not is_dynamic(x.dims)
    if reduction == "none" and (count == 1 or not can_gather):
        check_iterations(count)
        for at in range(count):
            x = g.Where(g.Equal(cut(g, indices, axis, at, at + 1), slots), cut(g, updates, axis, at, at + 1), x)
        return x
    if reduction == "none":
        return take_along(g, g.Concat(x, updates, axis=axis), _last_writers(g, indices, slots, axis), axis=axis)
    neutral = g.constant(_NEUTRAL[reduction], x.element) if reduction in _NEUTRAL else None
    if indices.is_constant and can_gather:
        fillers = x if neutral is None else broadcast_to(g, neutral, with_size(x.dims, axis, 1))
        sources = _writers(indices.array, x, axis, fillers.dims[axis])
        lists = take_along(g, g.Concat(updates, fillers, axis=axis), g.constant(sources), axis=axis)
        lists = g.Reshape(lists, shape=(*x.dims[: axis + 1], sources.shape[axis] // size, *x.dims[axis + 1 :]))
    else:
        _check_pairs(x.size, count)
        filler = unsqueeze(g, x, [axis + 1]) if neutral is None else neutral
        lists = g.Where(_hits(g, indices, slots, axis), unsqueeze(g, updates, [axis]), filler)
    return g.apply(COMBINERS[reduction], x, reduce(g, _REDUCTIONS[reduction], lists, [axis + 1], keepdims=False))[0]


def _check_pairs(elements: int, updates: int) -> None:
    found = f"each of {abs(elements):,} positions would be matched with {updates:,} updates"
    require(abs(elements) * updates <= MOST_PAIRS, f"{found}, past the limit of {MOST_PAIRS:,} pairs")


def _hits(g: Builder, indices: Value, slots: Array, axis: int) -> Value:
    """Returns whether each index, along `axis + 1`, names each position along `axis`."""
    return g.Equal(unsqueeze(g, indices, [axis]), np.expand_dims(slots, axis + 1))


def _last_writers(g: Builder, indices: Value, slots: Array, axis: int) -> Value:
    """Returns where each element of the result lies, in the data with the updates joined to its end."""
    size, count = slots.size, indices.dims[axis]
    later = size + counted(with_size((1,) * indices.rank, axis, count))
    if indices.is_constant:
        sources = np.broadcast_to(slots, with_size(indices.dims, axis, size)).copy()
        np.put_along_axis(sources, indices.array, later, axis)
        return g.constant(sources)
    _check_pairs(indices.size // count * size, count)
    candidates = g.Mul(g.Cast(_hits(g, indices, slots, axis), to=np.int64), np.expand_dims(later, axis))
    return g.Max(reduce(g, "ReduceMax", candidates, [axis + 1], keepdims=False), slots)


def _writers(indices: Array, x: Value, axis: int, fillers: int) -> Array:
    """Lists the updates of each position in turn along the axis. Fillers, after the last update, pad the lists."""
    lanes = np.moveaxis(indices, axis, -1)
    count, size = lanes.shape[-1], x.dims[axis]
    order = lanes.argsort(kind="stable")
    targets = np.take_along_axis(lanes, order, -1)
    firsts = np.where(np.diff(targets, prepend=-1) > 0, np.arange(count), 0)
    places = np.arange(count) - np.maximum.accumulate(firsts, axis=-1)
    longest = int(places.max()) + 1
    if longest > 1:
        _check_pairs(x.size, longest)
    lists = np.tile((count + np.arange(size) % fillers).repeat(longest), (*lanes.shape[:-1], 1))
    np.put_along_axis(lists, targets * longest + places, order, -1)
    return np.moveaxis(lists, -1, axis)
