"""Operators that resize an image or move its pixels between axes."""

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import require
from modelbuild.formats.mace.format import Coordinates
from modelbuild.runtime.kernels import resampling, windows
from modelbuild.targets.netdef.simulator.context import Ints, KernelContext, kernel

_HALF = np.float32(0.5)
_CUBIC_STEPS = 1024  # the runtime looks its weights up in a table


def _output_size(
    op: KernelContext,
    image: Array,
    given: Array | None,
    *,
    size: Ints = (),
    height_scale: float = 0.0,
    width_scale: float = 0.0,
) -> Ints:
    if height_scale > 0:
        size = tuple(int(np.float32(s) * n) for s, n in zip((height_scale, width_scale), image.shape[1:3], strict=True))
    elif given is not None and not (size and size[0] > 0):
        size = tuple(given.tolist())
    require(len(size) == 2 and min(size) > 0, f"the size is {list(size)}, expected a positive height and width")
    return size


def _ratio(source: int, result: int, align_corners: int) -> np.float32:
    ends = 1 if align_corners and result > 1 else 0
    return np.float32(source - ends) / np.float32(result - ends)


def _positions(
    op: KernelContext,
    image: Array,
    given: Array | None,
    *,
    align_corners: int = 0,
    coordinate_transformation_mode: int = 0,
) -> list[Array]:
    """Returns where each output row and column lies in the input, for the interpolating operators."""
    positions = []
    for source, result in zip(image.shape[1:3], op.call(_output_size, image, given), strict=True):
        index, ratio = np.arange(result, dtype=np.float32), _ratio(source, result, align_corners)
        centred = coordinate_transformation_mode == Coordinates.HALF_PIXEL or (
            coordinate_transformation_mode == Coordinates.PYTORCH_HALF_PIXEL and result > 1
        )
        positions.append((index + _HALF) * ratio - _HALF if centred else index * ratio)
    return positions


@kernel("ResizeBilinear")
def resize_bilinear(op: KernelContext, x: Array, size: Array | None = None) -> Array:
    image = op.image(x)
    return op.held(resampling.bilinear(image, *op.call(_positions, image, size)))


@kernel("ResizeBicubic")
def resize_bicubic(
    op: KernelContext, x: Array, size: Array | None = None, *, coordinate_transformation_mode: int = 0
) -> Array:
    image = op.image(x)
    keys = coordinate_transformation_mode == Coordinates.HALF_PIXEL
    a = -0.5 if keys else -0.75
    for axis, positions in enumerate(op.call(_positions, image, size), 1):
        below, offsets = np.floor(positions), np.arange(-1, 3)[:, None]
        distance = np.abs(np.rint((positions - below) * _CUBIC_STEPS) / _CUBIC_STEPS - offsets)
        near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
        weights = np.where(distance <= 1, near, a * (((distance - 5) * distance + 8) * distance - 4))
        indices = below + offsets
        if keys:
            weights *= (indices >= 0) & (indices < image.shape[axis])
            weights /= weights.sum(0)
        image = resampling.weighted_taps(image, indices, weights, axis)
    return op.held(image)


@kernel("ResizeNearestNeighbor")
def resize_nearest(
    op: KernelContext,
    x: Array,
    size: Array | None = None,
    *,
    align_corners: int = 0,
    coordinate_transformation_mode: int = 0,
    nearest_mode: str = "floor",
    height_scale: float = 0.0,
    width_scale: float = 0.0,
) -> Array:
    require(nearest_mode in ("floor", "round_prefer_floor"), f"there is no nearest_mode {nearest_mode!r}")
    image, picks = op.image(x), []
    sizes = op.call(_output_size, image, size)
    if sizes == image.shape[1:3]:
        return x
    for source, result, scale in zip(image.shape[1:3], sizes, (height_scale, width_scale), strict=True):
        ratio = 1 / np.float32(scale) if scale > 0 and not op.on_gpu else _ratio(source, result, align_corners)
        shift = _HALF if coordinate_transformation_mode == Coordinates.HALF_PIXEL else 0
        positions = ((np.arange(result, dtype=np.float32) + shift) * ratio).astype(np.float64)
        if align_corners:
            picks.append(np.floor(positions + 0.5))
        else:
            picks.append(np.floor(positions) if nearest_mode == "floor" else np.ceil(positions - 0.5))
    return op.held(resampling.nearest(image, *picks))


@kernel("DepthToSpace")
def depth_to_space(op: KernelContext, x: Array, *, block_size: int = 1, mode: str = "DCR") -> Array:
    return op.held(resampling.depth_to_space(op.image(x), block_size, block_size, channels_outermost=mode == "CRD"))


@kernel("SpaceToDepth")
def space_to_depth(op: KernelContext, x: Array, *, block_size: int = 1) -> Array:
    return op.held(resampling.space_to_depth(op.image(x), block_size, block_size))


@kernel("SpaceToBatchND")
def space_to_batch(op: KernelContext, x: Array, *, block_shape: Ints, paddings: Ints = (0, 0, 0, 0)) -> Array:
    require(min(block_shape) > 1, f"the block sizes are {list(block_shape)}, and both must exceed 1")
    image = windows.pad(op.image(x), paddings[::2] + paddings[1::2])
    return op.held(resampling.space_to_batch(image, *block_shape))


@kernel("BatchToSpaceND")
def batch_to_space(op: KernelContext, x: Array, *, block_shape: Ints, crops: Ints = (0, 0, 0, 0)) -> Array:
    require(min(block_shape) > 1, f"the block sizes are {list(block_shape)}, and both must exceed 1")
    image = resampling.batch_to_space(op.image(x), *block_shape)
    return op.held(windows.pad(image, [-amount for amount in crops[::2] + crops[1::2]]))


@kernel("ChannelShuffle")
def channel_shuffle(op: KernelContext, x: Array, *, group: int = 1) -> Array:
    image = op.image(x)
    return op.held(image.reshape(*image.shape[:3], group, -1).swapaxes(3, 4).reshape(image.shape))
