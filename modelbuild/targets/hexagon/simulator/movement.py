"""Operators that move floats, or quantized values that keep their range, and Concat."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.errors import ModelError, require
from modelbuild.runtime.kernels import resampling, windows
from modelbuild.targets.hexagon import nnlib
from modelbuild.targets.hexagon.nnlib import NnlibPadding, Range, four_dimensional
from modelbuild.targets.hexagon.simulator.nodes import NnlibNode
from modelbuild.targets.hexagon.simulator.quantized import Quantized, nudged, quantize
from modelbuild.targets.hexagon.simulator.table import integer, integers, number, simulates

_Moved: TypeAlias = Quantized | Array


def _moved(x: _Moved, move: Callable[[Array], Array]) -> _Moved:
    return x.with_values(move(x.values)) if isinstance(x, Quantized) else move(x)


@simulates("Concat_f")
def concat_floats(node: NnlibNode, *, axis: Array, xs: Sequence[Array]) -> Array:
    return np.concatenate(xs, _concat_axis(axis))


def _concat_axis(axis: Array) -> int:
    require(0 <= integer(axis) <= 3, f"the axis is {integer(axis)}, expected 0 to 3")
    return integer(axis)


@simulates(nnlib.CONCAT)
def concat(node: NnlibNode, *, axis: Array, xs: Sequence[Quantized]) -> Quantized:
    if _concat_axis(axis) == 0 and xs[0].shape[1:3] == (1, 1):
        raise ModelError("nnlib joins tensors of one pixel only along their depth, or into more pixels")
    union = nudged(Range(min(x.range.min for x in xs), max(x.range.max for x in xs)))
    parts = [x if x.range == union else quantize(x.centred, union, x.scale) for x in xs]
    return Quantized(np.concatenate([part.values for part in parts], _concat_axis(axis)), union)


@simulates("QuantizedSplit_8")
def split(node: NnlibNode, *, axis: Array, x: Quantized) -> list[Quantized]:
    return [x.with_values(part) for part in np.split(x.values, len(node.shapes) - 2, integer(axis))]


@simulates("QuantizedReshape", "Reshape")
def reshape(node: NnlibNode, *, x: _Moved, shape: Array) -> _Moved:
    return _moved(x, lambda array: array.reshape(four_dimensional(integers(shape))))


@simulates("Transpose_8", "Transpose_f")
def transpose(node: NnlibNode, *, x: _Moved, perm: Array) -> _Moved:
    return _moved(x, lambda array: array.transpose(integers(perm)))


@simulates("QuantizedChannelShuffle_8")
def channel_shuffle(node: NnlibNode, *, groups: Array, x: Quantized) -> Quantized:
    return x.with_values(x.values.reshape(-1, integer(groups), x.shape[3] // integer(groups)).mT.reshape(x.shape))


@simulates("QuantizedTile_8")
def tile(node: NnlibNode, *, x: Quantized, repeats: Array) -> Quantized:
    counts = four_dimensional(integers(repeats))
    if nnlib.tiles_wrongly(x.shape, counts):
        raise ModelError(f"the repeats are {list(counts)}, but nnlib tiles 1, 2, 4 or 8 bytes only by a power of two")
    return x.with_values(np.tile(x.values, counts))


@simulates("CastUInt8ToInt32")
def cast(node: NnlibNode, *, values: Array) -> Array:
    return values.astype(np.int32, casting="safe")


@simulates("Gather_8", "Gather_f")
def gather(node: NnlibNode, *, indices: Array, table: _Moved, axis: Array, rank: Array) -> _Moved:
    if indices.min() < 0:
        raise ModelError(f"an index is {indices.min()}, expected no negative index")

    def pick(array: Array) -> Array:
        picked = array.take(indices.reshape(indices.shape[4 - integer(rank) :]), integer(axis))
        return picked.reshape(four_dimensional(picked.shape[-4:]))

    return _moved(table, pick)


@simulates("QuantizedPad_8")
def pad(node: NnlibNode, *, x: Quantized, pads: Array, value: Array | None = None) -> Quantized:
    fill = 0.0 if value is None else number(value)
    if not x.range.min <= fill <= x.range.max:
        raise ModelError(f"the padding value {fill:g} is outside the input's range {list(x.range)}")
    code = quantize(np.array([fill]), x.range).values.item()
    return x.with_values(np.pad(x.values, np.reshape(integers(pads), (4, 2)), constant_values=code))


@simulates("MirrorPad_8")
def mirror_pad(node: NnlibNode, *, x: Quantized, pads: Array) -> Quantized:
    amounts = np.reshape(integers(pads), (4, 2))
    if node.padding == NnlibPadding.MIRROR_REFLECT:
        return x.with_values(np.pad(x.values, amounts, "reflect"))
    if node.padding == NnlibPadding.MIRROR_SYMMETRIC:
        return x.with_values(np.pad(x.values, amounts, "symmetric"))
    raise ModelError(f"the padding mode is {node.padding}, expected a mirror mode (3 or 4)")


@simulates("QuantizedSlice_8")
def block(node: NnlibNode, *, x: Quantized, begin: Array, size: Array) -> Quantized:
    """Cuts the last axes, as many as `begin` has entries. A size of -1 takes the rest of an axis."""
    starts, counts = integers(begin), integers(size)
    require(len(starts) == len(counts) <= 4, f"begin is {starts} and size {counts}, expected one length of up to 4")
    spans = [slice(None)] * (4 - len(starts))
    for start, count, whole in zip(starts, counts, x.values.shape[-len(starts) :], strict=True):
        end = whole if count == -1 else start + count
        require(0 <= start < end <= whole, f"the slice from {start} to {end} does not lie in an axis of {whole}")
        spans.append(slice(start, end))
    return x.with_values(x.values[tuple(spans)])


@simulates("QuantizedStridedSlice_8", "StridedSlice_f")
def strided_slice(
    node: NnlibNode,
    *,
    x: _Moved,
    begin: Array,
    end: Array,
    strides: Array,
    begin_mask: Array,
    end_mask: Array,
    shrink_mask: Array,
) -> _Moved:
    if integer(shrink_mask):
        raise ModelError("a shrink mask is not simulated")
    bounds = zip(_unmasked(begin, begin_mask), _unmasked(end, end_mask), integers(strides), strict=True)
    return _moved(x, lambda array: array[tuple(slice(*bound) for bound in bounds)])


def _unmasked(indices: Array, mask: Array) -> list[int | None]:
    return [None if integer(mask) >> axis & 1 else index for axis, index in enumerate(integers(indices))]


@simulates("SpaceToBatchND_8")
def space_to_batch(node: NnlibNode, *, x: Quantized, block: Array, pads: Array) -> Quantized:
    rows, columns = integers(block)
    require(x.shape[2] >= columns, "nnlib pads wrongly where the image is narrower than the block")
    padded = windows.pad(x.values, _borders(pads), x.range.zero_point)
    return x.with_values(resampling.space_to_batch(padded, rows, columns))


@simulates("BatchToSpaceND_8")
def batch_to_space(node: NnlibNode, *, x: Quantized, block: Array, crops: Array) -> Quantized:
    whole = resampling.batch_to_space(x.values, *integers(block))
    return x.with_values(windows.pad(whole, [-amount for amount in _borders(crops)]))


def _borders(amounts: Array) -> Shape:
    top, bottom, left, right = integers(amounts)
    return (top, left, bottom, right)


@simulates("SpaceToDepth_8")
def space_to_depth(node: NnlibNode, *, x: Quantized, block: Array) -> Quantized:
    return x.with_values(resampling.space_to_depth(x.values, integer(block), integer(block)))


@simulates("DepthToSpace_8")
def depth_to_space(node: NnlibNode, *, x: Quantized, block: Array) -> Quantized:
    return x.with_values(resampling.depth_to_space(x.values, integer(block), integer(block)))
