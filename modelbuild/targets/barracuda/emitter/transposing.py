"""Transpositions, on any release."""

import math

from modelbuild.base.arrays import Shape
from modelbuild.graph.shapes import keeps_order, permuted
from modelbuild.targets.barracuda.emitter.network import Network
from modelbuild.targets.barracuda.emitter.tensor import PLACES, LayerOutput, folded
from modelbuild.targets.barracuda.model import Type
from modelbuild.targets.barracuda.releases import Release

_DCR = 0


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
    """Bring one run of axes after another to its place."""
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
    """Barracuda 1.0 transposes only matrices, but moving a block one cell wide between depth and height is a swap."""
    if second > 0:
        row = net.view(x, (outer, 1, first, second * inner))
        return net.add(Type.DepthToSpace, (outer, second, first, inner), row, pool=(1, second), axis=_DCR)
    image = net.view(x, (outer, first, second, inner))  # a block's size cannot be the free batch
    return net.add(Type.SpaceToDepth, (outer, 1, second, first * inner), image, pool=(1, first))
