"""Operators that move elements."""

import math
from collections.abc import Callable, Mapping, Sequence

from modelbuild.base.arrays import Shape
from modelbuild.graph import Value
from modelbuild.graph.shapes import keeps_order, permuted, with_size
from modelbuild.targets.barracuda.emitter.copies import cut, has_fixed_items, joined, padded, picked, swapped, tiled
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
    return joined(net, parts, axis)


@emits("Gather")
def gather(net: Network, result: Value, x: LayerOutput, indices: LayerOutput, *, axis: int) -> LayerOutput:
    if indices.content is None or x.content is not None:
        return _gather_layer(net, result, x, indices, axis)
    cells = {axis: indices.content.ravel().tolist()}
    return net.cheapest(lambda: _gather_layer(net, result, x, indices, axis), lambda: _by_blocks(net, x, cells))


def _by_blocks(net: Network, x: LayerOutput, taken: Mapping[int, Sequence[int]]) -> LayerOutput | None:
    if not has_fixed_items(x.dims) or any(x.dims[axis] < 0 for axis in taken):
        return None
    for axis, cells in taken.items():
        x = picked(net, x, axis, cells)
    return x


def _gather_layer(net: Network, result: Value, x: LayerOutput, indices: LayerOutput, axis: int) -> LayerOutput:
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
    taken = {axis: range(x.dims[axis])[start:end:step] for axis, start, end, step in bounds}
    return net.cheapest(lambda: cut(net, x, taken), lambda: _by_blocks(net, x, taken))


@emits("Tile")
def tile(net: Network, result: Value, x: LayerOutput, *, repeats: Shape) -> LayerOutput:
    return net.cheapest(
        lambda: net.add(Type.Tile, folded(result.dims), net.view(x), pool=folded(repeats)),
        lambda: tiled(net, x, result.dims),
    )


@emits("Pad")
def pad(net: Network, result: Value, x: LayerOutput, *, pads: Shape, mode: str, value: float) -> LayerOutput:
    sides = [dict(zip(PLACES[x.rank], side, strict=True)) for side in (pads[: x.rank], pads[x.rank :])]
    amounts = [side.get(place, 0) for side in sides for place in (2, 1, 3)]  # width, height, channels
    return net.cheapest(
        lambda: net.add(_PAD_LAYERS[mode], folded(result.dims), net.view(x), pad=amounts, beta=value),
        lambda: padded(net, x, pads, value) if mode == "constant" else None,
    )


def permute(net: Network, x: LayerOutput, perm: Shape) -> LayerOutput:
    dims = permuted(x.dims, perm)
    if keeps_order(x.dims, perm):
        return x.reshaped(*dims)
    if net.release is Release.V1:
        return _by_swaps(net, x, perm, _swap_middle).reshaped(*dims)
    moves = dict(zip(PLACES[x.rank], permuted(PLACES[x.rank], perm), strict=True))
    order = [moves.get(place, place) for place in range(4)]
    movable = has_fixed_items(x.dims) and has_fixed_items(dims)
    return net.cheapest(
        lambda: net.add(Type.Transpose, folded(dims), net.view(x), pool=order),
        lambda: _by_swaps(net, x, perm, swapped) if movable else None,
    ).reshaped(*dims)


def _by_swaps(net: Network, x: LayerOutput, perm: Shape, swap: Callable[..., LayerOutput]) -> LayerOutput:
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
            x = swap(net, x, *(math.prod(permuted(sizes, run)) for run in (outer, passed, moved, inner)))
            order = outer + moved + passed + inner
    return x


def _swap_middle(net: Network, x: LayerOutput, outer: int, first: int, second: int, inner: int) -> LayerOutput:
    # Barracuda 1.0 transposes only matrices, but moving a block one cell wide between depth and height is a swap.
    if second > 0:
        row = net.view(x, (outer, 1, first, second * inner))
        return net.add(Type.DepthToSpace, (outer, second, first, inner), row, pool=(1, second), axis=_DCR)
    image = net.view(x, (outer, first, second, inner))  # a block's size cannot be the dynamic batch
    return net.add(Type.SpaceToDepth, (outer, 1, second, first * inner), image, pool=(1, first))
