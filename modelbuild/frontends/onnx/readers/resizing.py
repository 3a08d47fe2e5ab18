"""Resize and Upsample, along any axes."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from modelbuild.base.errors import ModelError, require, require_choice
from modelbuild.frontends.onnx.readers.table import reads
from modelbuild.graph import Builder, Value, batches, check_folded_size, resampling, sampling
from modelbuild.graph.operators.spatial import RESIZE_COORDINATES, RESIZE_ROUNDINGS
from modelbuild.graph.shapes import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, Ints, fixed_size, normal_axis, shown, with_size

_TENSORFLOW_COORDINATES = ("tf_crop_and_resize", "tf_half_pixel_for_nn")


class _Stretch(NamedTuple):
    """Describes what becomes of one axis."""

    size: int
    scale: float | None = None  # where the source gives one, it places the cells instead of the ratio of the sizes


@reads("Upsample")
def upsample(
    g: Builder, x: Value, factors: Value | None = None, *, mode: str = "nearest", scales: Sequence[float] = ()
) -> Value:
    scales = scales if factors is None else factors.array.ravel().tolist()
    stretches = _by_scales(x, range(x.rank), scales)
    form: dict[str, Any] = {"mode": mode.removeprefix("bi"), "coordinates": "asymmetric"}
    grown = {axis: stretch for axis, stretch in stretches.items() if scales[axis] >= 1}
    shrunk = {axis: stretch for axis, stretch in stretches.items() if axis not in grown}
    return _resized(g, _resized(g, x, shrunk, **form, rounding="ceil"), grown, **form, rounding="floor")


@reads("Resize")
def resize(
    g: Builder,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Ints = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    opset: int,
) -> Value:
    """Resizes a tensor. `roi` and `extrapolation_value` concern only tf_crop_and_resize."""
    if opset < 11:
        return upsample(g, x, roi, mode=mode)  # its second input was the scales
    axes = [normal_axis(axis, x.rank) for axis in axes or range(x.rank)]
    if sizes is not None and sizes.size:
        stretches = _by_sizes(x, axes, batches.sizes_in(sizes), keep_aspect_ratio_policy)
    else:
        stretches = _by_scales(x, axes, () if scales is None else scales.array.ravel().tolist())
    shrinks = any((stretch.scale or stretch.size / x.dims[axis]) < 1 for axis, stretch in stretches.items())
    coordinates, rounding = coordinate_transformation_mode, nearest_mode
    if (coordinates, mode, rounding) == ("tf_half_pixel_for_nn", "nearest", "floor"):
        coordinates, rounding = "half_pixel", "round_prefer_ceil"
    require_choice("mode", mode, ("nearest", "linear", "cubic"))
    require_choice("nearest_mode", rounding, RESIZE_ROUNDINGS)
    require_choice("coordinate_transformation_mode", coordinates, (*RESIZE_COORDINATES, *_TENSORFLOW_COORDINATES))
    form: dict[str, Any] = {"mode": mode, "rounding": rounding}
    form |= {"cubic_a": cubic_coeff_a, "exclude_outside": exclude_outside}
    antialiased = bool(antialias) and mode != "nearest" and shrinks
    if coordinates == "tf_crop_and_resize":
        require(not antialiased, "antialias=1 is not supported with tf_crop_and_resize")
        return _cropped(g, x, roi, axes, stretches, extrapolation_value, **form)
    if coordinates in RESIZE_COORDINATES and not any(_rounds_up(x.dims[axis], *stretches[axis]) for axis in stretches):
        return _resized(g, x, stretches, antialiased, coordinates=coordinates, **form)
    for axis, (size, scale) in stretches.items():
        old = fixed_size(x.dims, axis)
        _check_size(size)
        taps = resampling.taps(old, size, coordinates=coordinates, scale=scale, antialias=antialiased, **form)
        x = sampling.resample(g, x, axis, *taps)
    return x


def _rounds_up(old: int, size: int, scale: float | None) -> bool:
    """Returns whether a size is one that its scale alone does not give, as when the aspect ratio is kept."""
    return scale is not None and size not in (int(scale * old), int(np.float32(scale) * np.float32(old)))


def _check_size(size: int) -> None:
    require(size > 0, f"a size is {size}, expected at least 1")
    check_folded_size((size, 4), np.dtype(np.float64))


def _cropped(
    g: Builder,
    x: Value,
    roi: Value | None,
    axes: Sequence[int],
    stretches: Mapping[int, _Stretch],
    outside: float,
    **form: Any,
) -> Value:
    """Resizes a box, which may be computed at run time. Where it reaches outside the input, the result is `outside`."""
    if roi is None or roi.dims != (2 * len(axes),):
        raise ModelError(f"roi is {roi}, expected a start and an end for each of {len(axes)} axes")
    is_inside = g.constant(True)
    for at, axis in enumerate(axes):
        start, end = (g.Gather(roi, index, axis=0) for index in (at, at + len(axes)))
        if axis in stretches or (start.scalar, end.scalar) != (0, 1):
            size = stretches[axis].size if axis in stretches else x.dims[axis]
            x, is_on_axis = _cropped_along(g, x, axis, size, start, end, **form)
            is_inside = g.And(is_inside, is_on_axis)
    return x if is_inside.scalar == 1 else g.Where(is_inside, x, outside)


def _cropped_along(
    g: Builder,
    x: Value,
    axis: int,
    new: int,
    start: Value,
    end: Value,
    *,
    mode: str,
    rounding: str,
    cubic_a: float,
    exclude_outside: bool,
) -> tuple[Value, Value]:
    """Resizes the part of an axis between two fractions of its length. Also returns which cells lie inside the axis."""
    old = fixed_size(x.dims, axis)
    _check_size(new)
    steps = np.arange(new, dtype=np.float32) if new > 1 else np.array([0.5])
    position = g.Add(g.Mul(start, old - 1), g.Div(g.Mul(g.Mul(steps, g.Sub(end, start)), old - 1), max(new - 1, 1)))
    taps = sampling.taps_at(g, position, mode, rounding=rounding, cubic_a=cubic_a)
    if exclude_outside and mode == "cubic":
        taps = sampling.inside_only(g, taps, old)
        total = reduce(g.Add, (weight for _, weight in taps))
        taps = [sampling.Tap(cell, g.Div(weight, total)) for cell, weight in taps]

    def along(vector: Value) -> Value:
        return g.Reshape(vector, shape=with_size((1,) * x.rank, axis, vector.size))

    picked = [g.Gather(x, sampling.clamped_index(g, cell, old), axis=axis) for cell, _ in taps]
    terms = picked if mode == "nearest" else map(g.Mul, picked, (along(weight) for _, weight in taps))
    return reduce(g.Add, terms), along(sampling.is_between(g, position, 0, old - 1))


def _by_scales(x: Value, axes: Sequence[int], scales: Sequence[float]) -> dict[int, _Stretch]:
    require(len(scales) == len(axes) and min(scales) > 0, f"scales are {scales}, expected {len(axes)} positive scales")
    return {
        axis: _Stretch(int(np.float32(scale) * np.float32(fixed_size(x.dims, axis))), scale)
        for axis, scale in zip(axes, scales, strict=True)
        if scale != 1
    }


def _by_sizes(x: Value, axes: Sequence[int], sizes: Sequence[int], policy: str) -> dict[int, _Stretch]:
    require(len(sizes) == len(axes), f"sizes are {shown(sizes)}, expected {len(axes)} sizes")
    if policy == "stretch":
        return {axis: _Stretch(size) for axis, size in zip(axes, sizes, strict=True) if size != x.dims[axis]}
    choose = {"not_larger": min, "not_smaller": max}[policy]
    scale = choose(size / fixed_size(x.dims, axis) for axis, size in zip(axes, sizes, strict=True))
    return {axis: _Stretch(math.floor(scale * x.dims[axis] + 0.5), scale) for axis in axes}


def _resized(g: Builder, x: Value, stretches: Mapping[int, _Stretch], antialiased: bool = False, **form: Any) -> Value:
    """Resizes any axes, by moving them for a while to the height and width, which the core graph resizes."""
    if x.rank == 4 and stretches and stretches.keys() <= {2, 3}:
        both = [stretches.get(axis, _Stretch(x.dims[axis], 1.0)) for axis in (2, 3)]
        scales = [stretch.scale for stretch in both]
        make = g.AntialiasedResize if antialiased else g.Resize
        return make(x, size=[stretch.size for stretch in both], scales=() if None in scales else scales, **form)
    if x.rank == 4 and stretches.keys() == {1, 2}:
        image = g.Transpose(x, perm=TO_CHANNELS_FIRST)
        image = _resized(g, image, {2: stretches[1], 3: stretches[2]}, antialiased, **form)
        return g.Transpose(image, perm=TO_CHANNELS_LAST)
    for axis, stretch in stretches.items():
        size, before, after = fixed_size(x.dims, axis), x.dims[:axis], math.prod(x.dims[axis + 1 :])
        plane = (1, size) if after == 1 else (size, after)
        image = g.Reshape(x, shape=(math.prod(before[:1]), math.prod(before[1:]), *plane))
        image = _resized(g, image, {3 if after == 1 else 2: stretch}, antialiased, **form)
        x = g.Reshape(image, shape=with_size(x.dims, axis, stretch.size))
    return x
