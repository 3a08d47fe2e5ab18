"""What LiteRT's GPU accelerator takes and computes rightly."""

from collections.abc import Callable, Sequence
from typing import Any

from modelbuild.base.arrays import Shape
from modelbuild.graph import Builder, Node, Value
from modelbuild.graph.shapes import with_rank
from modelbuild.graph.table import RANDOM
from modelbuild.lowering.legalization import Action, standard_rewrite
from modelbuild.lowering.rewrites import convolutions

LACKING = frozenset({"FakeQuantize", "LRN", "Asin", "Acos", *RANDOM})

_AT_ANY_RANK = frozenset({"Reshape", "Identity", "Gemm"})


def conv(x: Value, weight: Value, bias: Value, *, strides: Shape, dilations: Shape, group: int) -> Action:
    if not (weight.is_constant and bias.is_constant):
        return standard_rewrite("Conv")
    return convolutions.groups_to_slices if group > 1 and weight.dims[1] > 1 else None


def action_for(node: Node) -> Action:
    """Chooses for a node of a channels-last graph, whose rank is at most 4."""
    op = node.op_type
    if op == "Gather":
        return _gather(*node.operands)
    if op not in _AT_ANY_RANK and op not in ("Conv", "ConvTranspose") and any(v.rank < 4 for v in node.operands):
        return _at_rank_4
    return None


def _gather(x: Value, indices: Value) -> Action:
    return None if (x.rank, indices.rank) == (4, 1) else _gather_at_rank_4


def _gather_at_rank_4(g: Builder, x: Value, indices: Value, *, axis: int) -> Value:
    image, positions = g.Reshape(x, shape=with_rank(x.dims, 4)), g.Reshape(indices, shape=[indices.size])
    return g.Reshape(g.Gather(image, positions, axis=axis + 4 - x.rank), shape=g.replacing.result.dims)


def _at_rank_4(g: Builder, *operands: Value, **attrs: Any) -> Sequence[Value]:
    """Gives every tensor four axes. The accelerator reads a first axis as the batch, which broadcasting does not."""
    node = g.replacing
    rank = node.result.rank
    extra = 4 - rank
    shifted: dict[str, Callable[[Any], Any]] = {
        "axis": lambda axis: axis + extra,
        "axes": lambda axes: [axis + extra for axis in axes],
        "perm": lambda perm: [*range(extra), *(axis + extra for axis in perm)],
        "pads": lambda pads: [*[0] * extra, *pads[:rank], *[0] * extra, *pads[rank:]],
        "repeats": lambda repeats: with_rank(repeats, 4),
    }
    changes = {name: shifted[name](value) for name, value in attrs.items() if name in shifted}
    results = g.repeat(node, *(g.Reshape(value, shape=with_rank(value.dims, 4)) for value in operands), **changes)
    return [g.Reshape(new, shape=old.dims) for new, old in zip(results, node.results, strict=True)]
