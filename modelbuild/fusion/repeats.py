"""Copies that are made only to be regrouped or taken apart again."""

import math

from modelbuild.fusion.forms import could_be_images, x
from modelbuild.graph import Builder, Node, Value
from modelbuild.graph.patterns import op
from modelbuild.graph.rules import fuses
from modelbuild.graph.shapes import TO_CHANNELS_LAST, inverse, permuted

_once = op.Reshape(op.Tile(op.Reshape(x)).named("first"))


@fuses(op.Reshape(op.Tile(_once).named("second")), _once)
def upsampling(g: Builder, x: Value, first: Node, second: Node | None = None) -> Value | None:
    """Fuses repeats of each row and column, Keras 3's form of UpSampling2D, into a nearest resize."""
    dims = g.replacing.result.dims
    if not could_be_images(x, g.replacing.result):
        return None
    found = _repeats(first) + (_repeats(second) if second else [])
    for layout in (TO_CHANNELS_LAST, (0, 1, 2, 3)):
        old, new = permuted(x.dims, inverse(layout)), permuted(dims, inverse(layout))
        pixel = old[1] if layout == TO_CHANNELS_LAST else 1
        rows, columns = new[2] // old[2], new[3] // old[3]
        orders = ([(old[3] * pixel, rows), (pixel, columns)], [(pixel, columns), (new[3] * pixel, rows)])
        is_enlarged = new == (*old[:2], old[2] * rows, old[3] * columns)
        if is_enlarged and found in ([(run, times) for run, times in order if times > 1] for order in orders):
            image = g.Transpose(x, perm=inverse(layout))
            return g.Transpose(g.Resize(image, size=new[2:], mode="nearest", coordinates="asymmetric"), perm=layout)
    return None


def _repeats(tile: Node) -> list[tuple[int, int]]:
    """Returns a Tile as steps, innermost first, each of which repeats every run of so many elements so many times."""
    old, new = tile.operands[0].dims, tile.result.dims
    steps = [(old[axis] * math.prod(new[axis + 1 :]), times) for axis, times in enumerate(tile.attrs["repeats"])]
    return [(run, times) for run, times in reversed(steps) if times > 1]


@fuses(op.Slice(x))
def part_of_join(g: Builder, x: Value) -> Value | None:
    """Replaces a slice of a Concat with the operand that it equals, as when one unrolled loop reads another's steps."""
    join, cut = x.made_by("Concat"), g.replacing.attrs
    if join is None or (cut["axes"], cut["steps"]) != ((join.attrs["axis"],), (1,)):
        return None
    (axis,), (skipped,) = cut["axes"], cut["starts"]
    for part in join.operands:
        if skipped <= 0:
            return part if skipped == 0 and part.dims == g.replacing.result.dims else None
        skipped -= part.dims[axis]
    return None


RULES = (upsampling, part_of_join)
