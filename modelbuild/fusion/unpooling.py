"""The rule that finds unpooling in the scatter that exporters write for it."""

from modelbuild.graph import Builder, Value, sampling
from modelbuild.graph.indexing import counted
from modelbuild.graph.patterns import Wildcard, op
from modelbuild.graph.rules import fuses


@fuses(op.ScatterElements(0, Wildcard("indices"), Wildcard("updates"), reduction="none"))
def max_unpool(g: Builder, indices: Value, updates: Value) -> Value | None:
    """A scatter at a pool's indices needs no tensor of zeros, and takes linear time on a target that cannot scatter."""
    *rows, length = dims = g.replacing.result.dims
    if g.replacing.attrs["axis"] != len(rows) or indices.dims != updates.dims:
        return None
    pool = sampling.pool_behind(g.Add(indices, g.constant(counted((*rows, 1)) * length, indices.element)))
    if pool is None:
        return None
    pooled = g.Reshape(updates, shape=pool.result.dims)
    return g.Reshape(sampling.max_unpool(g, pooled, pool.results[1], pool.operands[0].dims[2:]), shape=dims)


RULES = (max_unpool,)
