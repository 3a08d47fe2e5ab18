"""Arithmetic that broadcasts. MACE's general kernel works out both operands' indices for each element."""

import math

from modelbuild.formats.mace.format import Eltwise
from modelbuild.graph.shapes import broadcast, with_rank
from modelbuild.targets.netdef.emitter import arithmetic, movement
from modelbuild.targets.netdef.emitter.net import KernelLayout, NetBuilder
from modelbuild.targets.netdef.emitter.tensors import BufferView
from modelbuild.targets.netdef.faster import planes


def by_vector(type: Eltwise, net: NetBuilder, a: BufferView, b: BufferView) -> BufferView | None:
    """Uses the kernel for a number to each channel, where the smaller operand varies along adjacent axes only."""
    dims = broadcast(a.dims, b.dims)
    large, small = (a, b) if a.dims == dims else (b, a)
    varying = [axis for axis, size in enumerate(with_rank(small.dims, len(dims))) if size > 1]
    if large.dims != dims or large.is_constant or not varying:
        return None
    first, last, count = varying[0], varying[-1], math.prod(small.dims)
    outer, inner = math.prod(dims[:first]), math.prod(dims[last + 1 :])
    if outer * count * inner != math.prod(dims):
        return None
    if planes.is_planar(large) and varying == [planes.CHANNELS]:
        layout, remapped = KernelLayout.IMAGE, True
    elif large.is_image and large.buffer.dims == dims:
        return None
    else:  # told that the tensor has a data format, the kernel takes axis 1 for the channels, whatever the tag
        layout, remapped = KernelLayout.PLAIN, inner > 1
        large = large.reshaped(outer, count, 1, inner) if remapped else large.reshaped(outer, count)
    operands = [large, small.reshaped(count)][:: 1 if a.dims == dims else -1]
    return net.add("Eltwise", operands, large.dims, layout, type=type, has_data_format=int(remapped))


def by_tile(type: Eltwise, net: NetBuilder, a: BufferView, b: BufferView) -> BufferView | None:
    """Repeats each operand to the result's shape first."""
    return arithmetic.binary(type, net, *movement.tiled_alike(net, a, b))
