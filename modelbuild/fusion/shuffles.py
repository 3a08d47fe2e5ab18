"""Channel and pixel shuffles that were written as Reshape, Transpose, Reshape."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from modelbuild.base.arrays import Shape
from modelbuild.fusion.forms import could_be_images, x
from modelbuild.graph import Builder, Node, Value, decompositions
from modelbuild.graph.patterns import Constant, op
from modelbuild.graph.rules import fuses
from modelbuild.graph.shapes import TO_CHANNELS_LAST, inverse, permuted, simplest_transposition, with_size


class _Shuffle(NamedTuple):
    """Represents an operator, as the factors of each of its input's N, C, H and W, and where each factor ends up."""

    op: str
    attrs: dict[str, Any]
    sizes: dict[str, int]
    before: tuple[str, str, str, str]
    after: tuple[str, str, str, str]

    def move(self, layout: Shape) -> tuple[Shape, Shape]:
        before, after = ("".join(axes[axis] for axis in layout) for axes in (self.before, self.after))
        return simplest_transposition(tuple(self.sizes[factor] for factor in before), map(before.index, after))


def _candidates(old: Shape, new: Shape) -> Iterator[_Shuffle]:
    (batch, channels, height, width), block = old, max(new[2] // old[2], old[2] // new[2])
    sizes = {
        "n": batch,
        "i": block,
        "j": block,
        "c": min(channels, new[1]),
        "h": min(height, new[2]),
        "w": min(width, new[3]),
    }
    if new == old:
        for group in range(2, channels):
            if channels % group == 0:
                factors = sizes | {"g": group, "c": channels // group}
                before, after = ("n", "gc", "h", "w"), ("n", "cg", "h", "w")
                yield _Shuffle("ChannelShuffle", {"group": group}, factors, before, after)
    elif old == (new[0], new[1] * block**2, height, width) and new[2:] == (height * block, width * block):
        for mode, depth in (("DCR", "ijc"), ("CRD", "cij")):
            attrs = {"blocksize": block, "mode": mode}
            yield _Shuffle("DepthToSpace", attrs, sizes, ("n", depth, "h", "w"), ("n", "c", "hi", "wj"))
    elif new[:2] == (batch, channels * block**2) and old[2:] == (new[2] * block, new[3] * block):
        yield _Shuffle("SpaceToDepth", {"blocksize": block}, sizes, ("n", "c", "hi", "wj"), ("n", "ijc", "h", "w"))


@fuses(op.Reshape(op.Transpose(op.Reshape(x)).named("transpose")))
def shuffle(g: Builder, x: Value, transpose: Node) -> Value | None:
    """Finds the operator that moves the elements alike, in either layout, however the axes were factored."""
    dims = g.replacing.result.dims
    if not could_be_images(x, g.replacing.result):
        return None
    for layout in ((0, 1, 2, 3), TO_CHANNELS_LAST):
        to_core = inverse(layout)
        for candidate in _candidates(permuted(x.dims, to_core), permuted(dims, to_core)):
            if candidate.move(layout) == _move_of(transpose):
                (moved,) = g.apply(candidate.op, g.Transpose(x, perm=to_core), **candidate.attrs)
                return g.Transpose(moved, perm=layout)
    return None


_dealt = op.Reshape(op.Transpose(op.Reshape(x).shared()).named("transpose").shared()).shared()


@fuses(op.Gather(_dealt, Constant("index"), axis=0))
def dealt_channels(g: Builder, x: Value, transpose: Node, index: Value) -> Value | None:
    """Fuses ShuffleNetV2's shuffle and split into a slice of every n-th channel."""
    dims, hands = g.replacing.result.dims, g.replacing.operands[0].dims[0]
    if index.rank or x.rank != 4 or len(dims) != 4 or x.dims != with_size(dims, 1, dims[1] * hands):
        return None
    dealing = simplest_transposition((dims[0] * dims[1], hands, dims[2] * dims[3]), (1, 0, 2))
    return decompositions.cut(g, x, 1, int(index.array), x.dims[1], hands) if _move_of(transpose) == dealing else None


def _move_of(transpose: Node) -> tuple[Shape, Shape]:
    return simplest_transposition(transpose.operands[0].dims, transpose.attrs["perm"])


RULES = (shuffle, dealt_channels)
