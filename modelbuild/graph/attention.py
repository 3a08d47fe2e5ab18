"""The steps of attention, on tensors of `[batch, heads, positions, size]`."""

import math

from modelbuild.base.errors import require
from modelbuild.graph.builder import Builder
from modelbuild.graph.decompositions import cut, split_evenly, stack
from modelbuild.graph.shapes import fixed_size, shown, with_size
from modelbuild.graph.structure import Value


def split_heads(g: Builder, x: Value, heads: int) -> Value:
    """Takes `[batch, positions, heads * size]`."""
    fits = x.rank == 3 and heads > 0 and x.dims[2] % heads == 0
    require(fits, f"a tensor has shape {shown(x.dims)}, expected [batch, positions, {heads} * head size]")
    return g.Transpose(g.Reshape(x, shape=(*x.dims[:2], heads, x.dims[2] // heads)), perm=(0, 2, 1, 3))


def join_heads(g: Builder, x: Value) -> Value:
    batch, heads, positions, size = x.dims
    return g.Reshape(g.Transpose(x, perm=(0, 2, 1, 3)), shape=(batch, positions, heads * size))


def scores(g: Builder, query: Value, key: Value, scale: float | None = None) -> Value:
    """Multiplies queries by keys. The scale is one over the root of the head size, unless one is given."""
    products = grouped_product(g, query, g.Transpose(key, perm=(0, 1, 3, 2)))
    return g.Mul(products, 1 / math.sqrt(fixed_size(query.dims, 3)) if scale is None else scale)


def grouped_product(g: Builder, a: Value, b: Value) -> Value:
    """Multiplies each head of `b` into a group of neighbouring heads of `a`, without copying `b` for each."""
    (batch, heads, rows, size), groups = a.dims, b.dims[1]
    require(heads % groups == 0, f"{heads} query heads do not divide among {groups} key and value heads")
    product = g.MatMul(g.Reshape(a, shape=(batch, groups, heads // groups * rows, size)), b)
    return g.Reshape(product, shape=with_size(a.dims, 3, b.dims[3]))


def rotated(g: Builder, x: Value, cos: Value, sin: Value, *, interleaved: bool) -> Value:
    """Turns pairs of features by angles that broadcast to them. The features past the last pair stay as they are.

    A pair is two neighbours if `interleaved`, and otherwise a feature from each half.
    """
    pairs, size = cos.dims[-1], x.dims[-1]
    require(2 * pairs <= size, f"the caches hold {pairs} angles for each position, expected at most {size // 2}")
    turning = cut(g, x, -1, 0, 2 * pairs)
    if interleaved:
        first, second = (g.Slice(turning, axes=[-1], starts=[start], ends=[size], steps=[2]) for start in (0, 1))
    else:
        first, second = split_evenly(g, turning, -1, 2)
    parts = [g.Sub(g.Mul(cos, first), g.Mul(sin, second)), g.Add(g.Mul(sin, first), g.Mul(cos, second))]
    turned = g.Reshape(stack(g, parts, -1), shape=turning.dims) if interleaved else g.Concat(*parts, axis=-1)
    return g.Concat(turned, cut(g, x, -1, 2 * pairs, size), axis=-1)
