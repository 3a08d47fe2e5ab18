"""Operators that reshape, join, repeat and pad tensors, or trade space for channels or for batch."""

from collections.abc import Sequence

import numpy as np

from modelbuild.base.errors import require, require_choice
from modelbuild.frontends.tensorflow.readers.table import (
    filler,
    from_core,
    integer,
    onnx_pads,
    reads,
    real,
    to_core,
    vector,
)
from modelbuild.graph import Builder, Value, batches, decompositions
from modelbuild.graph.shapes import fixed_size, normal_axis, shown, with_size
from modelbuild.graph.table import BOOL


@reads("Reshape")
def reshape(g: Builder, x: Value, shape: Value) -> Value:
    return g.Reshape(x, shape=batches.reshape_target(x, shape, zero_copies=False))


@reads("ExpandDims")
def expand_dims(g: Builder, x: Value, axis: Value) -> Value:
    return decompositions.unsqueeze(g, x, [integer(axis)])


@reads("Squeeze")
def squeeze(g: Builder, x: Value, *, squeeze_dims: Sequence[int] = ()) -> Value:
    require(squeeze_dims or -1 not in x.dims, "no axes are named, so the dynamic batch is dropped whenever it is 1")
    return decompositions.squeeze(g, x, squeeze_dims or None)


@reads("Transpose")
def transpose(g: Builder, x: Value, perm: Value) -> Value:
    return g.Transpose(x, perm=vector(perm))


@reads("Concat")
def concat_axis_first(g: Builder, axis: Value, *parts: Value) -> Value:
    return g.Concat(*parts, axis=integer(axis))


@reads("ConcatV2")
def concat(g: Builder, *parts_then_axis: Value) -> Value:
    return g.Concat(*parts_then_axis[:-1], axis=integer(parts_then_axis[-1]))


@reads("Pack")
def pack(g: Builder, *parts: Value, axis: int = 0) -> Value:
    return decompositions.stack(g, parts, axis)


@reads("Unpack")
def unpack(g: Builder, x: Value, *, num: int, axis: int = 0) -> list[Value]:
    require(x.dims[normal_axis(axis, x.rank)] == num, f"axis {axis} of {shown(x.dims)} does not have {num} entries")
    return decompositions.unstack(g, x, axis)


@reads("Split")
def split_evenly(g: Builder, axis: Value, x: Value, *, num_split: int) -> Sequence[Value]:
    return decompositions.split_evenly(g, x, integer(axis), num_split)


@reads("SplitV")
def split(g: Builder, x: Value, sizes: Value, axis: Value, *, num_split: int) -> Sequence[Value]:
    given = vector(sizes)
    rest = x.dims[normal_axis(integer(axis), x.rank)] - sum(size for size in given if size >= 0)
    return g.apply("Split", x, axis=integer(axis), sizes=[rest if size < 0 else size for size in given])


@reads("Tile")
def tile(g: Builder, x: Value, multiples: Value) -> Value:
    repeats = batches.sizes_in(multiples)
    tiled = g.Tile(x, repeats=[abs(times) for times in repeats])
    for axis, times in enumerate(repeats):
        if times < 0:  # once for each entry of the dynamic batch
            spread = decompositions.unsqueeze(g, tiled, [axis])
            copies = decompositions.broadcast_to(g, spread, with_size(spread.dims, axis, -1))
            tiled = g.Reshape(copies, shape=with_size(tiled.dims, axis, -tiled.dims[axis]))
    return tiled


@reads("BroadcastTo")
def broadcast_to(g: Builder, x: Value, shape: Value) -> Value:
    return decompositions.broadcast_to(g, x, batches.sizes_in(shape))


@reads("ReverseV2")
def reverse(g: Builder, x: Value, axes: Value) -> Value:
    for axis in vector(axes):
        x = decompositions.flip(g, x, axis)
    return x


@reads("ReverseSequence")
def reverse_sequence(g: Builder, x: Value, lengths: Value, *, seq_dim: int, batch_dim: int = 0) -> Value:
    require(filler(lengths) == x.dims[seq_dim], "only sequences that are known to fill their axis can be reversed")
    return decompositions.flip(g, x, seq_dim)


@reads("Roll")
def roll(g: Builder, x: Value, shifts: Value, axes: Value) -> Value:
    for shift, axis in zip(vector(shifts), vector(axes), strict=True):
        size = fixed_size(x.dims, normal_axis(axis, x.rank))
        if seam := -shift % size:
            x = g.Concat(decompositions.cut(g, x, axis, seam, size), decompositions.cut(g, x, axis, 0, seam), axis=axis)
    return x


@reads("Pad", "PadV2")
def pad(g: Builder, x: Value, paddings: Value, value: Value | None = None) -> Value:
    return g.Pad(x, pads=onnx_pads(paddings), value=0.0 if value is None else real(value))


@reads("MirrorPad")
def mirror_pad(g: Builder, x: Value, paddings: Value, *, mode: str) -> Value:
    require_choice("mode", mode, ("REFLECT", "SYMMETRIC"))
    return decompositions.pad(g, x, onnx_pads(paddings), mode.lower())


@reads("MatrixBandPart")
def band_part(g: Builder, x: Value, below: Value, above: Value) -> Value:
    rows, columns = np.indices((fixed_size(x.dims, -2), fixed_size(x.dims, -1)), sparse=True)
    lower, upper = integer(below), integer(above)
    kept = ((lower < 0) | (rows - columns <= lower)) & ((upper < 0) | (columns - rows <= upper))
    return g.And(x, kept) if x.element == BOOL else g.Where(kept, x, g.constant(0, x.element))


@reads("DepthToSpace", "SpaceToDepth")
def across_channels(g: Builder, x: Value, *, op: str, block_size: int, data_format: str = "NHWC") -> Value:
    return from_core(g, g.apply(op, to_core(g, x, data_format), blocksize=block_size)[0], data_format)


@reads("SpaceToBatchND", "BatchToSpaceND")
def across_batch(g: Builder, x: Value, block_shape: Value, margins: Value, *, op: str) -> Value:
    # For each axis after the batch: the block's size, and the margins before and after.
    amounts = onnx_pads(margins)
    axes = list(zip(vector(block_shape), amounts[: block_shape.size], amounts[block_shape.size :], strict=True))
    whole = (1, 0, 0)
    axes += [whole] * (x.rank - 1 - len(axes))
    require(len(axes) in (2, 3) and whole in (axes[0], axes[-1]), f"the blocks do not tile an image {shown(x.dims)}")
    is_signal, data_format = x.rank == 3, "NHWC" if axes[-1] == whole else "NCHW"
    spatial = axes[:-1] if data_format == "NHWC" else axes[1:]
    height = [data_format.index("H")]
    image = decompositions.unsqueeze(g, x, height) if is_signal else x
    block, befores, afters = zip(*[whole] * is_signal, *spatial, strict=True)
    image = to_core(g, image, data_format)
    if op == "SpaceToBatchND":
        image = g.SpaceToBatch(image, block=block, pads=befores + afters)
    else:
        image = g.BatchToSpace(image, block=block, crops=befores + afters)
    image = from_core(g, image, data_format)
    return decompositions.squeeze(g, image, height) if is_signal else image


@reads("SpaceToBatch", "BatchToSpace")
def across_batch_by_squares(g: Builder, x: Value, margins: Value, *, op: str, block_size: int) -> Value:
    return across_batch(g, x, g.constant([block_size] * 2), margins, op=f"{op}ND")
