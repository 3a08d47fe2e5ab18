"""Operators that sample part of an image, or warp it."""

from collections.abc import Callable
from functools import reduce
from itertools import product

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import require, require_choice
from modelbuild.frontends.tensorflow.readers.table import reads, real, to_core, vector
from modelbuild.graph import Builder, Value, check_folded_size, decompositions
from modelbuild.graph.shapes import shown


@reads("CropAndResize")
def crop_and_resize(
    g: Builder,
    images: Value,
    boxes: Value,
    box_images: Value,
    crop_size: Value,
    *,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Value:
    """Crops by two matrices of weights for each box, for its rows and columns, since the boxes may be computed."""
    require_choice("method", method, ("bilinear", "nearest"))
    require(boxes.dims[1:] == (4,), f"boxes have shape {shown(boxes.dims)}, expected [boxes, 4]")
    require(crop_size.size == 2, f"crop_size has {crop_size.size} entries, expected 2")
    planes = to_core(g, g.Cast(images, to="float32"))
    planes = planes if planes.dims[0] == 1 else g.Gather(planes, box_images, axis=0)
    top, left, bottom, right = decompositions.split_evenly(g, g.Reshape(boxes, shape=(boxes.dims[0], 1, 1, 4)), 3, 4)
    rows = _box_weights(g, top, bottom, planes.dims[2], vector(crop_size)[0], method)
    columns = _box_weights(g, left, right, planes.dims[3], vector(crop_size)[1], method)
    columns = g.Transpose(columns, perm=(0, 1, 3, 2))
    crops = g.MatMul(g.MatMul(rows, planes), columns)
    if extrapolation_value:
        inside = g.Mul(g.ReduceSum(rows, axes=[3]), g.ReduceSum(columns, axes=[2]))
        crops = g.Add(crops, g.Mul(g.Cast(g.Less(inside, 0.5), to="float32"), extrapolation_value))
    return decompositions.move_axis(g, crops, 1, -1)


def _box_weights(g: Builder, start: Value, end: Value, old: int, new: int, method: str) -> Value:
    """Returns `[boxes, 1, new, old]`, with zeros for a cell that lies outside the image."""
    require(new > 0, f"a crop has size {new}, expected at least 1")
    last = float(old - 1)
    if new > 1:
        step = g.Div(g.Mul(g.Sub(end, start), last), float(new - 1))
        position = g.Add(g.Mul(start, last), g.Mul(np.arange(new, dtype=np.float32)[:, None], step))
    else:
        position = g.Mul(g.Add(start, end), last / 2)
    inside = g.Cast(g.And(g.GreaterOrEqual(position, 0.0), g.LessOrEqual(position, last)), to="float32")
    position = g.Floor(g.Add(position, 0.5)) if method == "nearest" else position
    return g.Mul(g.Relu(g.Sub(1.0, g.Abs(g.Sub(position, np.arange(old, dtype=np.float32))))), inside)


@reads("ExtractGlimpse", "ExtractGlimpseV2")
def extract_glimpse(
    g: Builder,
    images: Value,
    size: Value,
    offsets: Value,
    *,
    op: str,
    centered: bool = True,
    normalized: bool = True,
    uniform_noise: bool = True,
    noise: str = "uniform",
) -> Value:
    require(images.rank == 4, f"images have shape {shown(images.dims)}, expected rank 4")
    require(offsets.dims == (images.dims[0], 2), f"offsets have shape {shown(offsets.dims)}, expected [images, 2]")
    whole, window = np.array(images.dims[1:3], np.float32), np.array(vector(size), np.float32)
    corners = offsets.array * whole if normalized else offsets.array
    is_legacy = op == "ExtractGlimpse"  # the second version differs in what an offset means
    if centered:
        corners = (corners / 2 if is_legacy or normalized else corners) + whole / 2
    if is_legacy or (normalized and centered):
        corners = corners - window / 2
    glimpses = []
    for index, corner in enumerate(corners.astype(np.int64)):
        (top, left), (bottom, right) = -corner, (corner + window - whole).astype(np.int64)
        is_inside = max(top, left, bottom, right) <= 0
        require(is_inside or noise == "zero", f"glimpse {index} reaches outside the image, where it draws random noise")
        image = decompositions.cut(g, images, 0, index, index + 1)
        image = g.Pad(image, pads=np.maximum([0, top, left, 0, 0, bottom, right, 0], 0))
        glimpses.append(decompositions.pad(g, image, np.minimum([0, top, left, 0, 0, bottom, right, 0], 0).tolist()))
    return g.Concat(*glimpses, axis=0)


def _reflected(position: Array, size: int) -> Array:
    period = np.float32(2 * size)
    before = np.where(position < -period, position + period * np.trunc(-position / period), position)
    before = np.where(before < -size, before + period, -before - 1)
    after = position - period * np.trunc(position / period)
    after = np.where(after >= size, period - after - 1, after)
    return np.where(position < 0, before, np.where(position > size - 1, after, position)).clip(0, size - 1)


def _wrapped(position: Array, size: int) -> Array:
    laps = np.trunc(np.abs(position) / np.float32(max(size - 1, 1)))
    shift = np.where(position < 0, laps + 1, np.where(position > size - 1, -laps, 0))
    return np.asarray(position + size * shift).clip(0, size - 1)


_FILL_MODES: dict[str, Callable[[Array, int], Array]] = {
    "CONSTANT": lambda position, size: position.clip(-2, size + 1),
    "NEAREST": lambda position, size: position.clip(0, size - 1),
    "REFLECT": _reflected,
    "WRAP": _wrapped,
}


@reads("ImageProjectiveTransform", "ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def projective_transform(
    g: Builder,
    images: Value,
    transforms: Value,
    size: Value | None = None,
    fill_value: Value | None = None,
    *,
    interpolation: str,
    fill_mode: str = "CONSTANT",
) -> Value:
    """Warps by constant transforms, so each pixel of the result is a fixed mix of up to four of the input."""
    require_choice("interpolation", interpolation, ("NEAREST", "BILINEAR"))
    require_choice("fill_mode", fill_mode, _FILL_MODES)
    require(images.rank == 4 and images.is_float, f"the input is {images}, expected float images of rank 4")
    batch, height, width, channels = images.dims
    count, sizes = len(transforms.array), (height, width) if size is None else vector(size)
    require(transforms.dims in ((1, 8), (batch, 8)), f"{shown(transforms.dims)} holds no transforms for its images")
    check_folded_size((4, count, *sizes), np.dtype(np.int64))
    rows, columns, is_finite = _projected(transforms.array, *sizes)
    row_taps = _taps(_FILL_MODES[fill_mode](rows, height), height, interpolation)
    column_taps = _taps(_FILL_MODES[fill_mode](columns, width), width, interpolation)
    # Images with a transform of their own are laid end to end, and indexed as one.
    pixels = g.Reshape(images, shape=(batch // count, count * height * width, channels))
    firsts = np.arange(count)[:, None] * height * width
    terms, covered = [], np.zeros((rows.size, 1))
    for (row, row_weight), (column, column_weight) in product(row_taps, column_taps):
        weight = (row_weight * column_weight * is_finite).reshape(-1, 1)
        terms.append(g.Mul(g.Gather(pixels, (firsts + row * width + column).ravel(), axis=1), weight))
        covered += weight
    if fill_value is not None and real(fill_value):
        terms.append(g.constant((1 - covered) * real(fill_value)))
    return g.Reshape(reduce(g.Add, terms), shape=(batch, *sizes, channels))


def _projected(transforms: Array, height: int, width: int) -> tuple[Array, Array, Array]:
    """Returns the row and column that each pixel reads, as `[transforms, pixels]`, and whether it reads any."""
    y, x = np.indices((height, width), np.float32).reshape(2, -1)
    a0, a1, a2, b0, b1, b2, c0, c1 = transforms.T[..., None]
    divisor = c0 * x + c1 * y + 1
    safe = np.where(divisor == 0, 1, divisor)
    return (b0 * x + b1 * y + b2) / safe, (a0 * x + a1 * y + a2) / safe, divisor != 0


def _taps(position: Array, size: int, interpolation: str) -> list[tuple[Array, Array]]:
    """Returns indices and weights along one axis. A cell outside the image has no weight."""
    position = position.astype(np.float64)
    if interpolation == "NEAREST":
        taps = [(np.trunc(position + np.copysign(0.5, position)), np.ones_like(position))]
    else:
        taps = [(np.floor(position), 1 - position % 1), (np.floor(position) + 1, position % 1)]
    return [(cell.clip(0, size - 1).astype(np.int64), weight * (cell >= 0) * (cell < size)) for cell, weight in taps]
