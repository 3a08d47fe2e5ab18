"""Operators that move elements."""

import math
from collections.abc import Mapping

from modelbuild.base.arrays import Shape
from modelbuild.graph import Value
from modelbuild.graph.shapes import keeps_order, permuted, with_size
from modelbuild.targets.barracuda.emitter.network import Network, combine, emits
from modelbuild.targets.barracuda.emitter.tensor import PLACES, LayerOutput, folded
from modelbuild.targets.barracuda.model import Release, Type

_DCR = 0
_PAD_LAYERS = {"constant": Type.Border2D, "reflect": Type.Pad2DReflect, "edge": Type.Pad2DEdge}


@emits("Identity", "Reshape")
def reshape(net: Network, result: Value, x: LayerOutput, *, shape: Shape = ()) -> LayerOutput:
    return x


@emits("Transpose")
def transpose(net: Network, result: Value, x: LayerOutput, *, perm: Shape) -> LayerOutput:
    return permute(net, x, perm)


@emits("Concat")
def concat(net: Network, result: Value, *parts: LayerOutput, axis: int) -> LayerOutput:
    place = net.axis(Type.Concat, PLACES[result.rank][axis])
    return net.add(Type.Concat, folded(result.dims), *map(net.view, parts), axis=place)


@emits("Gather")
def gather(net: Network, result: Value, x: LayerOutput, indices: LayerOutput, *, axis: int) -> LayerOutput:
    if indices.content is None:  # Barracuda does not count negative indices from the end
        wrap = combine(net, Type.Mul, combine(net, Type.Less, indices, 0), x.dims[axis])
        indices = combine(net, Type.Add, indices, wrap)
    count = math.prod(indices.dims)
    row = net.view(indices, (1, 1, 1, count))  # Barracuda 1.0 reads only the first row of indices
    if result.producer in net.tied:
        entries, width = x.dims
        table = net.load(x.array.T.reshape(width, 1, 1, entries))
        columns = net.add(Type.Gather, (width, 1, 1, count), table, row, axis=net.axis(Type.Gather, 3))
        return permute(net, columns.reshaped(width, count), (1, 0))
    place = net.axis(Type.Gather, PLACES[x.rank][axis])
    return net.add(Type.Gather, folded(with_size(x.dims, axis, count)), net.view(x), row, axis=place)


@emits("Slice")
def slice_(
    net: Network, result: Value, x: LayerOutput, *, axes: Shape, starts: Shape, ends: Shape, steps: Shape
) -> LayerOutput:
    bounds = zip(axes, starts, ends, steps, strict=True)
    return cut(net, x, {axis: range(x.dims[axis])[start:end:step] for axis, start, end, step in bounds})


def cut(net: Network, x: LayerOutput, taken: Mapping[int, range]) -> LayerOutput:
    dims = tuple(len(taken[axis]) if axis in taken else size for axis, size in enumerate(x.dims))
    placed = {PLACES[x.rank][axis]: cells for axis, cells in taken.items()}
    spans = [placed.get(place, range(0)) for place in range(4)]  # 0 to 0 is a whole axis, even a dynamic one
    starts, steps = [cells.start for cells in spans], [cells.step for cells in spans]
    ends = [cells.start + len(cells) * cells.step for cells in spans]
    return net.add(Type.StridedSlice, folded(dims), net.view(x), pad=starts, pool=ends, stride=steps)


@emits("Tile")
def tile(net: Network, result: Value, x: LayerOutput, *, repeats: Shape) -> LayerOutput:
    return net.add(Type.Tile, folded(result.dims), net.view(x), pool=folded(repeats))


@emits("Pad")
def pad(net: Network, result: Value, x: LayerOutput, *, pads: Shape, mode: str, value: float) -> LayerOutput:
    sides = [dict(zip(PLACES[x.rank], side, strict=True)) for side in (pads[: x.rank], pads[x.rank :])]
    amounts = [side.get(place, 0) for side in sides for place in (2, 1, 3)]  # width, height, channels
    return net.add(_PAD_LAYERS[mode], folded(result.dims), net.view(x), pad=amounts, beta=value)


def permute(net: Network, x: LayerOutput, perm: Shape) -> LayerOutput:
    dims = permuted(x.dims, perm)
    if keeps_order(x.dims, perm):
        return x.reshaped(*dims)
    if net.release is Release.V1:
        return _by_swaps(net, x, perm).reshaped(*dims)
    moves = dict(zip(PLACES[x.rank], permuted(PLACES[x.rank], perm), strict=True))
    order = [moves.get(place, place) for place in range(4)]
    return net.add(Type.Transpose, folded(dims), net.view(x), pool=order).reshaped(*dims)


def _by_swaps(net: Network, x: LayerOutput, perm: Shape) -> LayerOutput:
    """Brings one run of axes after another to its place."""
    sizes = x.dims
    wanted = [axis for axis in perm if sizes[axis] != 1]
    order = sorted(wanted)
    for place, axis in enumerate(wanted):
        start = end = order.index(axis)
        if start != place:
            while end < len(order) and order[end] == wanted[place + end - start]:
                end += 1
            outer, passed, moved, inner = order[:place], order[place:start], order[start:end], order[end:]
            x = _swap_middle(net, x, *(math.prod(permuted(sizes, run)) for run in (outer, passed, moved, inner)))
            order = outer + moved + passed + inner
    return x


def _swap_middle(net: Network, x: LayerOutput, outer: int, first: int, second: int, inner: int) -> LayerOutput:
    # Barracuda 1.0 transposes only matrices, but moving a block one cell wide between depth and height is a swap.
    if second > 0:
        row = net.view(x, (outer, 1, first, second * inner))
        return net.add(Type.DepthToSpace, (outer, second, first, inner), row, pool=(1, second), axis=_DCR)
    image = net.view(x, (outer, first, second, inner))  # a block's size cannot be the dynamic batch
    return net.add(Type.SpaceToDepth, (outer, 1, second, first * inner), image, pool=(1, first))
