"""Resize and Upsample, along any axes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from modelbuild.base.errors import require
from modelbuild.frontends.onnx.readers.table import reads
from modelbuild.graph import Builder, Value, batches
from modelbuild.graph.shapes import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, Ints, fixed_size, normal_axis, shown, with_size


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
    form = {"mode": mode.removeprefix("bi"), "coordinates": "asymmetric"}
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
    """Resizes a tensor. `roi` and `extrapolation_value` concern only tf_crop_and_resize, which is refused."""
    if opset < 11:
        return upsample(g, x, roi, mode=mode)  # its second input was the scales
    axes = [normal_axis(axis, x.rank) for axis in axes or range(x.rank)]
    if sizes is not None and sizes.size:
        stretches = _by_sizes(x, axes, batches.sizes_in(sizes), keep_aspect_ratio_policy)
    else:
        stretches = _by_scales(x, axes, () if scales is None else scales.array.ravel().tolist())
    shrinks = any(stretch.size < x.dims[axis] for axis, stretch in stretches.items())
    require(not antialias or mode == "nearest" or (mode == "linear" and not shrinks), "antialias=1 is not supported")
    coordinates, rounding = coordinate_transformation_mode, nearest_mode
    if (coordinates, mode, rounding) == ("tf_half_pixel_for_nn", "nearest", "floor"):
        coordinates, rounding = "half_pixel", "round_prefer_ceil"
    require(coordinates != "tf_crop_and_resize", "the coordinate transformation 'tf_crop_and_resize' is not supported")
    form = {"cubic_a": cubic_coeff_a, "exclude_outside": exclude_outside}
    return _resized(g, x, stretches, mode=mode, coordinates=coordinates, rounding=rounding, **form)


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
    stretches = {axis: _Stretch(math.floor(scale * x.dims[axis] + 0.5), scale) for axis in axes}
    exact = all(stretch.size == int(scale * x.dims[axis]) for axis, stretch in stretches.items())
    require(exact, f"keep_aspect_ratio_policy={policy!r} is supported only where it rounds no size up")
    return stretches


def _resized(g: Builder, x: Value, stretches: Mapping[int, _Stretch], **form: Any) -> Value:
    """Resizes any axes, by moving them for a while to the height and width, which the core graph resizes."""
    if x.rank == 4 and stretches and stretches.keys() <= {2, 3}:
        both = [stretches.get(axis, _Stretch(x.dims[axis], 1.0)) for axis in (2, 3)]
        scales = [stretch.scale for stretch in both]
        return g.Resize(x, size=[stretch.size for stretch in both], scales=() if None in scales else scales, **form)
    if x.rank == 4 and stretches.keys() == {1, 2}:
        image = _resized(g, g.Transpose(x, perm=TO_CHANNELS_FIRST), {2: stretches[1], 3: stretches[2]}, **form)
        return g.Transpose(image, perm=TO_CHANNELS_LAST)
    for axis, stretch in stretches.items():
        size, before, after = fixed_size(x.dims, axis), x.dims[:axis], math.prod(x.dims[axis + 1 :])
        plane = (1, size) if after == 1 else (size, after)
        image = g.Reshape(x, shape=(math.prod(before[:1]), math.prod(before[1:]), *plane))
        image = _resized(g, image, {3 if after == 1 else 2: stretch}, **form)
        x = g.Reshape(image, shape=with_size(x.dims, axis, stretch.size))
    return x
