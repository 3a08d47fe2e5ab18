"""Operators that move elements. Gather stands in for those that have no uint8 kernel."""

import math
from functools import partial, reduce
from itertools import accumulate
from operator import floordiv

import numpy as np
from numpy.typing import ArrayLike

from modelbuild.base.arrays import Shape
from modelbuild.formats.mace.format import PadType
from modelbuild.graph.shapes import broadcast, keeps_order, permuted, with_rank, with_size
from modelbuild.lowering.per_tensor import PerTensorParams
from modelbuild.targets.netdef.emitter import arithmetic
from modelbuild.targets.netdef.emitter.net import KernelLayout, NetBuilder, emits
from modelbuild.targets.netdef.emitter.tensors import BufferView, integers

_PAD_TYPES = {"constant": PadType.CONSTANT, "reflect": PadType.REFLECT, "symmetric": PadType.SYMMETRIC}


@emits("Identity", "Reshape")
def view(net: NetBuilder, x: BufferView, *, shape: Shape = ()) -> BufferView:
    return x


@emits("Transpose")
def transpose(net: NetBuilder, x: BufferView, *, perm: Shape) -> BufferView:
    dims = permuted(x.dims, perm)
    if keeps_order(x.dims, perm):
        return x.reshaped(*dims)
    return net.add("Transpose", [x], dims, params=x.buffer.params, dims=perm)


@emits("Concat")
def concat(net: NetBuilder, *parts: BufferView, axis: int, params: PerTensorParams | None = None) -> BufferView:
    rank = parts[0].rank
    on_cpu = any(part.is_constant for part in parts)
    gpu_joins = (rank, axis) == (4, 3) and not on_cpu and any(part.buffer.maybe_on_gpu for part in parts)
    if gpu_joins and len(parts) > 2 and any(part.dims[3] % 4 for part in parts):
        return reduce(partial(concat, net, axis=axis), parts)  # the GPU joins odd channel counts two at a time
    dims = with_size(parts[0].dims, axis, sum(part.dims[axis] for part in parts))
    return net.add("Concat", parts, dims, KernelLayout.EITHER, on_cpu=on_cpu and rank == 4, params=params, axis=axis)


@emits("Split")
def split(net: NetBuilder, x: BufferView, *, axis: int, sizes: Shape) -> list[BufferView]:
    if len(set(sizes)) == 1 and not x.is_uint8:
        return net.add_many(
            "Split", [x], [with_size(x.dims, axis, size) for size in sizes], KernelLayout.EITHER, axis=axis
        )
    bounds = zip(sizes, accumulate(sizes), strict=True)
    return [cut(net, x, axes=(axis,), starts=(end - size,), ends=(end,), steps=(1,)) for size, end in bounds]


@emits("Slice")
def cut(net: NetBuilder, x: BufferView, *, axes: Shape, starts: Shape, ends: Shape, steps: Shape) -> BufferView:
    cuts = dict(zip(axes, map(slice, starts, ends, steps), strict=True))
    if x.is_uint8:
        for axis, bounds in cuts.items():
            x = picked(net, x, range(x.dims[axis])[bounds], axis)
        return x
    slices = [cuts.get(axis, slice(0, size, 1)) for axis, size in enumerate(x.dims)]
    dims = tuple(len(range(size)[bounds]) for size, bounds in zip(x.dims, slices, strict=True))
    vectors = zip(*((bounds.start, bounds.stop, bounds.step) for bounds in slices), strict=True)
    return net.add("StridedSlice", [x, *map(integers, vectors)], dims, KernelLayout.EITHER)


def picked(net: NetBuilder, x: BufferView, indices: ArrayLike, axis: int) -> BufferView:
    return _gathered(net, x, integers(np.ravel(indices)), axis)


@emits("Gather")
def gather(net: NetBuilder, x: BufferView, indices: BufferView, *, axis: int) -> BufferView:
    if indices.is_constant:
        return picked(net, x, indices.array, axis)
    if not indices.made_by("ArgMax"):  # MACE would read before the buffer for a negative index
        laps = arithmetic.minimum(net, arithmetic.sign(net, indices), 0)
        indices = arithmetic.subtract(net, indices, arithmetic.multiply(net, laps, x.dims[axis]))
    return _gathered(net, x, net.truncated(indices).as_held, axis)


def _gathered(net: NetBuilder, x: BufferView, indices: BufferView, axis: int) -> BufferView:
    dims = (*x.dims[:axis], *indices.dims, *x.dims[axis + 1 :])
    return net.add("Gather", [x, indices], dims, params=x.buffer.params, axis=axis)


@emits("Pad", "SymmetricPad")
def pad(net: NetBuilder, x: BufferView, *, pads: Shape, mode: str = "symmetric", value: float = 0.0) -> BufferView:
    befores, afters = ((0,) * (4 - x.rank) + side for side in (pads[: x.rank], pads[x.rank :]))
    image = x.reshaped(*with_rank(x.dims, 4))
    paddings = [amount for pair in zip(befores, afters, strict=True) for amount in pair]
    return net.add(
        "Pad",
        [image],
        tuple(map(sum, zip(befores, image.dims, afters, strict=True))),
        KernelLayout.EITHER,
        on_cpu=any(paddings[:2] + paddings[6:]),
        params=x.buffer.params if math.isfinite(value) else None,
        paddings=paddings,
        pad_type=_PAD_TYPES[mode],
        constant_value=value,
    )


@emits("Tile")
def tile(net: NetBuilder, x: BufferView, *, repeats: Shape) -> BufferView:
    dims = tuple(size * times for size, times in zip(x.dims, repeats, strict=True))
    return net.add("Tile", [x, integers(repeats)], dims, KernelLayout.EITHER)


def tiled_alike(net: NetBuilder, *operands: BufferView) -> list[BufferView]:
    """Returns the operands, each repeated to the shape that they broadcast to."""
    dims = broadcast(*(x.dims for x in operands))
    aligned = [x.reshaped(*with_rank(x.dims, len(dims))) for x in operands]
    return [x if x.dims == dims else tile(net, x, repeats=tuple(map(floordiv, dims, x.dims))) for x in aligned]


@emits("Where")
def where(net: NetBuilder, condition: BufferView, a: BufferView, b: BufferView) -> BufferView:
    # MACE's Select copies elements, so it is right for infinities and NaN. It takes operands of one shape.
    flags, *branches = tiled_alike(net, condition, a, b)
    return net.add("Select", [net.as_bytes(flags), *branches], flags.dims)
