"""Resizes of whole images."""

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.errors import require, require_choice
from modelbuild.frontends.tensorflow.readers.filters import FILTERS, filter_taps
from modelbuild.frontends.tensorflow.readers.table import from_core, reads, to_core, vector
from modelbuild.graph import Builder, Value, check_folded_size, resampling, sampling
from modelbuild.graph.composites.bicubic import tensorflow_positions

# ONNX's ways to choose a neighbour that can equal TensorFlow's, the most widely supported first.
_NEAREST_FORMS = (("asymmetric", "floor"), ("half_pixel", "round_prefer_ceil"), ("align_corners", "round_prefer_ceil"))


def _coordinates(align_corners: bool, half_pixel_centers: bool) -> str:
    require(not (align_corners and half_pixel_centers), "align_corners and half_pixel_centers are both set")
    return "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"


def _size(size: Value) -> Shape:
    sizes = vector(size)
    require(len(sizes) == 2 and min(sizes) > 0, f"{list(sizes)} is not a height and a width")
    check_folded_size(sizes, size.element)
    return sizes


@reads("ResizeBilinear", "ResizeBicubic")
def interpolate(
    g: Builder, x: Value, size: Value, *, op: str, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    image, coordinates = to_core(g, g.Cast(x, to="float32")), _coordinates(align_corners, half_pixel_centers)
    if op == "ResizeBicubic":
        return from_core(g, g.TableBicubic(image, size=_size(size), coordinates=coordinates))
    return from_core(g, g.Resize(image, size=_size(size), mode="linear", coordinates=coordinates))


@reads("ResizeArea")
def by_area(g: Builder, x: Value, size: Value, *, align_corners: bool = False) -> Value:
    image = to_core(g, g.Cast(x, to="float32"))
    return from_core(g, sampling.area_resize(g, image, _size(size), align_corners=align_corners))


@reads("ScaleAndTranslate")
def by_filter(
    g: Builder,
    x: Value,
    size: Value,
    scales: Value,
    shifts: Value,
    *,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Value:
    """Reads what `tf.image.resize` uses for antialiasing, and for its wider filters."""
    require_choice("kernel_type", kernel_type, FILTERS)
    image = to_core(g, g.Cast(x, to="float32"))
    for axis, new, scale, shift in zip((2, 3), _size(size), scales.array, shifts.array, strict=True):
        taps = filter_taps(image.dims[axis], new, scale, shift, kernel_type, antialias=antialias)
        image = sampling.resample(g, image, axis, *taps)
    return from_core(g, image)


@reads("ResizeNearestNeighbor")
def nearest(
    g: Builder, x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    """Resizes to the nearest neighbour, by Gather where rounding picks one that other runtimes would not."""
    image, coordinates = to_core(g, x), _coordinates(align_corners, half_pixel_centers)
    axes = list(zip(image.dims[2:], _size(size), strict=True))
    rows, columns = neighbours = [_neighbours(*axis, coordinates) for axis in axes]
    is_exact = all(map(np.array_equal, neighbours, (_exact_neighbours(*axis, coordinates) for axis in axes)))
    for form, rounding in _NEAREST_FORMS if is_exact else ():
        chosen = [resampling.taps(*axis, mode="nearest", coordinates=form, rounding=rounding)[0][0] for axis in axes]
        if np.array_equal(chosen[0], rows) and np.array_equal(chosen[1], columns):
            resized = g.Resize(image, size=_size(size), mode="nearest", coordinates=form, rounding=rounding)
            return from_core(g, resized)
    return g.Gather(g.Gather(x, rows, axis=1), columns, axis=2)


def _neighbours(old: int, new: int, coordinates: str) -> Array:
    positions = tensorflow_positions(old, new, coordinates).astype(np.float64)
    return np.asarray(np.minimum(np.floor(positions + (coordinates == "align_corners") / 2), old - 1), np.int64)


def _exact_neighbours(old: int, new: int, coordinates: str) -> Array:
    if coordinates == "align_corners" and new > 1:
        return (2 * np.arange(new) * (old - 1) + new - 1) // (2 * (new - 1))
    return (2 * np.arange(new) + (coordinates == "half_pixel")) * old // (2 * new)
