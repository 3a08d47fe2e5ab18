"""Operators that move quantized values. Their axes count in nnlib's four, which start with ones for a lower rank."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.graph import Value
from modelbuild.graph.shapes import with_size
from modelbuild.targets.hexagon import nnlib
from modelbuild.targets.hexagon.emitter.emission import Emission, emits
from modelbuild.targets.hexagon.net import QuantizedTensor
from modelbuild.targets.hexagon.nnlib import NnlibPadding, Range, four_dimensional


@emits("Identity", "Reshape", "Cast")
def unchanged(e: Emission, x: Value, **_: Any) -> QuantizedTensor:
    return e.tensor(x)


@emits("Transpose")
def transpose(e: Emission, x: Value, *, perm: Shape) -> QuantizedTensor:
    return e.op("Transpose_8", e.dims, x=e.shaped(x), perm=four_axes(perm))


def four_axes(perm: Shape) -> Shape:
    extra = 4 - len(perm)
    return (*range(extra), *(axis + extra for axis in perm))


@emits("Concat")
def concat(e: Emission, *parts: Value, axis: int) -> QuantizedTensor:
    # All parts get one range first, so prepare has no range to widen, and no Relu that lies in one is lost.
    xs = [e.on(e.out, part) for part in parts]
    # prepare has convolutions write straight into the result, and fails if one would have to do that twice.
    xs = [e.op("Requantize_8to8", x.shape, x=x, out=e.out) if x in xs[:index] else x for index, x in enumerate(xs)]
    if e.rounding is not None and any(node.op_type == "ChannelShuffle" for node in e.rounding.result.consumers):
        xs = [e.with_margin(x) for x in xs]  # prepare makes one kernel of the two, which needs equal margins
    return joined(e, xs, axis + 4 - len(e.dims), e.out)


def joined(e: Emission, xs: list[QuantizedTensor], axis: int, ends: Range) -> QuantizedTensor:
    if axis == 0 and xs[0].shape[1:3] == (1, 1):  # the kernel for single pixels joins only along the depth
        return joined(e, [e.reshaped(x, x.shape[::3]) for x in xs], 2, ends)
    dims = with_size(xs[0].shape, axis, sum(x.shape[axis] for x in xs))
    return e.op(nnlib.CONCAT, dims, axis=axis, xs=xs, gives=ends)


def sliced(e: Emission, x: QuantizedTensor, kept: Mapping[int, range]) -> QuantizedTensor:
    return e.op("QuantizedStridedSlice_8", x=x, **slice_operands(x.shape, kept))


def slice_operands(shape: Shape, kept: Mapping[int, range]) -> dict[str, Any]:
    """Returns the result's `dims`, and the bounds that nnlib's strided slices take."""
    spans = [kept.get(axis, range(size)) for axis, size in enumerate(shape)]
    return {
        "dims": [len(span) for span in spans],
        "begin": [span.start for span in spans],
        "end": [max(span.stop, 0) for span in spans],
        "strides": [span.step for span in spans],
        "begin_mask": 0,
        "end_mask": sum(1 << axis for axis, span in enumerate(spans) if span.stop < 0),
        "shrink_mask": 0,
    }


def kept_indices(x: Value, *, axes: Shape, starts: Shape, ends: Shape, steps: Shape) -> dict[int, range]:
    """Returns what a Slice keeps of each of nnlib's axes that it cuts."""
    cuts = zip(axes, map(slice, starts, ends, steps), strict=True)
    return {axis + 4 - x.rank: range(x.dims[axis])[cut] for axis, cut in cuts}


def gathered(e: Emission, x: QuantizedTensor, indices: Array, axis: int) -> QuantizedTensor:
    dims = with_size(x.shape, axis, len(indices))
    return e.op("Gather_8", dims, indices=indices.astype(np.int32), table=x, axis=axis, rank=1, gives=x.range)


@emits("Tile")
def tile(e: Emission, x: Value, *, repeats: Shape) -> QuantizedTensor:
    result, repeats = e.shaped(x), four_dimensional(repeats)
    if not nnlib.tiles_wrongly(result.shape, repeats):
        return e.op("QuantizedTile_8", e.dims, x=result, repeats=repeats)
    for axis, indices in tile_indices(result.shape, repeats):
        result = gathered(e, result, indices, axis)
    return result


def tile_indices(shape: Shape, repeats: Shape) -> list[tuple[int, Array]]:
    """Returns a Tile as Gathers, innermost first, so that the later ones copy long runs."""
    return [(axis, np.tile(range(shape[axis]), repeats[axis])) for axis in (3, 2, 1, 0) if repeats[axis] > 1]


@emits("Pad", "SymmetricPad")
def pad(e: Emission, x: Value, *, pads: Shape, mode: str = "symmetric", value: float = 0.0) -> QuantizedTensor:
    if mirror := {"reflect": NnlibPadding.MIRROR_REFLECT, "symmetric": NnlibPadding.MIRROR_SYMMETRIC}.get(mode):
        return e.op("MirrorPad_8", e.dims, padding=mirror, x=e.shaped(x), pads=_by_axis(pads, 4))
    image = e.on(e.out, x)
    low, high = image.known_range
    return e.op("QuantizedPad_8", e.dims, x=image, pads=_by_axis(pads, 4), value=min(max(value, low), high))


@emits("ChannelShuffle")
def channel_shuffle(e: Emission, x: Value, *, group: int) -> QuantizedTensor:
    return e.op("QuantizedChannelShuffle_8", e.dims, groups=group, x=e.shaped(x))


@emits("SpaceToDepth")
def space_to_depth(e: Emission, x: Value, *, blocksize: int) -> QuantizedTensor:
    return e.op("SpaceToDepth_8", e.dims, x=e.shaped(x), block=blocksize)


@emits("SpaceToBatch")
def space_to_batch(e: Emission, x: Value, *, block: Shape, pads: Shape) -> QuantizedTensor:
    return e.op("SpaceToBatchND_8", e.dims, x=e.shaped(x), block=block, pads=_by_axis(pads, 2))


@emits("BatchToSpace")
def batch_to_space(e: Emission, x: Value, *, block: Shape, crops: Shape) -> QuantizedTensor:
    return e.op("BatchToSpaceND_8", e.dims, x=e.shaped(x), block=block, crops=_by_axis(crops, 2))


def _by_axis(pads: Shape, axes: int) -> Array:
    """Returns a row of before and after for each axis, from all the befores followed by all the afters."""
    rows = np.array(pads, np.int32).reshape(2, -1).T
    return np.pad(rows, [(axes - len(rows), 0), (0, 0)])[None, None]
