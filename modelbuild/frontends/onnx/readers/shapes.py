"""Operators that tell a shape, change it, or join and cut along an axis."""

from collections.abc import Sequence

from modelbuild.base.errors import require
from modelbuild.frontends.onnx.readers.table import ints, number, reads
from modelbuild.graph import Builder, Value, batches, decompositions
from modelbuild.graph.shapes import Ints, fixed_size, is_dynamic, normal_axis, shown


@reads("Shape")
def shape(g: Builder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return decompositions.cut(g, batches.shape_of(x), 0, start, x.rank if end is None else end)


@reads("Size")
def size(g: Builder, x: Value) -> Value:
    return decompositions.reduce(g, "ReduceProd", batches.shape_of(x), [0], keepdims=False)


@reads("Reshape")
def reshape(g: Builder, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    return g.Reshape(x, shape=batches.reshape_target(x, shape, zero_copies=not allowzero))


@reads("Flatten")
def flatten(g: Builder, x: Value, *, axis: int = 1) -> Value:
    require(-x.rank <= axis <= x.rank, f"axis {axis} is out of range for rank {x.rank}")
    return decompositions.flatten(g, x, axis)


@reads("Squeeze")
def squeeze(g: Builder, x: Value, listed: Value | None = None, *, axes: Ints = None) -> Value:
    axes = ints(listed, axes) or None
    require(axes or not is_dynamic(x.dims), "no axes are named, so the dynamic batch is dropped only when it is 1")
    return decompositions.squeeze(g, x, axes)


@reads("Unsqueeze")
def unsqueeze(g: Builder, x: Value, listed: Value | None = None, *, axes: Ints = None) -> Value:
    return decompositions.unsqueeze(g, x, ints(listed, axes) or ())


@reads("Transpose")
def transpose(g: Builder, x: Value, *, perm: Ints = None) -> Value:
    return g.Transpose(x, perm=perm or range(x.rank)[::-1])


@reads("Concat")
def concat(g: Builder, first: Value, *others: Value, axis: int) -> Value:
    return g.Concat(first, *others, axis=axis)


@reads("Split")
def split(
    g: Builder,
    x: Value,
    listed: Value | None = None,
    *,
    axis: int = 0,
    split: Ints = None,
    num_outputs: int = 0,
    output_count: int,
) -> Sequence[Value]:
    sizes = ints(listed, split)
    if not sizes:
        whole, count = fixed_size(x.dims, normal_axis(axis, x.rank)), num_outputs or output_count
        require(count <= max(whole, output_count), f"an axis of size {whole} does not split into {count} parts")
        share = -(-whole // count)
        sizes = (*[share] * (count - 1), whole - share * (count - 1))
    require(len(sizes) >= output_count, f"the node has {output_count} outputs for {len(sizes)} parts")
    return g.apply("Split", x, axis=axis, sizes=sizes)


@reads("Slice", "DynamicSlice")
def slice_(
    g: Builder,
    x: Value,
    first: Value | None = None,
    last: Value | None = None,
    along: Value | None = None,
    steps: Value | None = None,
    *,
    starts: Ints = None,
    ends: Ints = None,
    axes: Ints = None,
) -> Value:
    starts, ends = ints(first, starts) or (), ints(last, ends) or ()
    axes = ints(along, axes) or range(len(starts))
    return g.Slice(x, axes=axes, starts=within_reach(x, axes, starts), ends=ends, steps=ints(steps))


def within_reach(x: Value, axes: Sequence[int], starts: Sequence[int]) -> list[int]:
    """Makes a start before the first element mean the first. Python would leave a backward slice empty."""
    return [0 if start < -x.dims[axis] < 0 else start for start, axis in zip(starts, axes, strict=True)]


@reads("Crop")
def crop(g: Builder, x: Value, *, border: Sequence[int], scale: Ints = None) -> Value:
    """Crops an image. `border` is left, top, right, bottom; `scale` is the height and width that are kept."""
    left, top, right, bottom = border
    ends = (top + scale[0], left + scale[1]) if scale else (x.dims[2] - bottom, x.dims[3] - right)
    return g.Slice(x, axes=(2, 3), starts=(top, left), ends=ends)


@reads("Pad")
def pad(
    g: Builder,
    x: Value,
    amounts: Value | None = None,
    filler: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
    pads: Ints = None,
    value: float = 0.0,
) -> Value:
    pads, padded = ints(amounts, pads) or (), ints(axes) or range(x.rank)
    require(len(pads) == 2 * len(padded), f"pads={list(pads)} does not fit {shown(x.dims)}")
    spread = [0] * 2 * x.rank
    for index, axis in enumerate(padded):
        spread[normal_axis(axis, x.rank) :: x.rank] = pads[index :: len(padded)]
    crops = [
        size + min(spread[axis], 0) + min(spread[axis + x.rank], 0) for axis, size in enumerate(x.dims) if size > 0
    ]
    require(min(crops, default=0) >= 0, f"pads={list(pads)} crops more than {shown(x.dims)} holds")
    return decompositions.pad(g, x, spread, mode, number(filler) if filler is not None and filler.size else value)


@reads("Expand")
def expand(g: Builder, x: Value, shape: Value) -> Value:
    return decompositions.broadcast_to(g, x, batches.sizes_in(shape))


@reads("Tile")
def tile(g: Builder, x: Value, repeats: Value) -> Value:
    """Repeats a tensor. An axis of size 1 may be repeated once for each entry of the dynamic batch."""
    times = batches.sizes_in(repeats)
    tiled = g.Tile(x, repeats=[max(count, 1) if count else 0 for count in times])
    return decompositions.broadcast_to(g, tiled, [count * size for count, size in zip(times, x.dims, strict=True)])
