"""Operators on images, `[N, C, H, W]`. Convolutions and pools also take volumes; 1-D forms are first made 2-D.

`pads` has ONNX's order: top, left, bottom, right. No padding is automatic, and there is no ceil mode.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from modelbuild.base.arrays import Shape
from modelbuild.base.errors import ModelError, require, require_choice
from modelbuild.graph.shapes import Ints, extent, integers, shown
from modelbuild.graph.structure import Value
from modelbuild.graph.table import OperatorKind, Signature, defines, gives

RESIZE_COORDINATES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric", "align_corners")
RESIZE_ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")

_LONG_STRIDE = 64  # shorter ones stay as the source has them, and as stored locks do


def _image(x: Value, *ranks: int) -> None:
    if x.rank not in (ranks or (4,)):
        raise ModelError(f"the input has shape {shown(x.dims)}, expected an image")
    if min(x.dims[1:]) < 0:
        raise ModelError(f"{shown(x.dims)} has the dynamic batch outside its first axis")


def _per_channel(channels: int, *vectors: Value) -> None:
    for vector in vectors:
        if vector.dims != (channels,):
            raise ModelError(f"a parameter has shape {shown(vector.dims)}, expected [{channels}], one per channel")


def _steps(given: Ints, count: int, name: str, least: int) -> Shape:
    steps = (least,) * count if given is None else integers(given)
    if len(steps) != count or min(steps) < least:
        raise ModelError(f"{name} is {list(steps)}, expected {count} entries of at least {least}")
    return steps


def window_of(x: Value, kernel: Shape, strides: Ints, pads: Ints, dilations: Ints) -> tuple[Shape, dict[str, Any]]:
    """Returns the result's spatial sizes, and the attributes without the end padding that no window reaches."""
    given = [None if entries is None else tuple(entries) for entries in (strides, pads, dilations)]
    sizes, strides, pads, dilations = _window(x.dims, kernel, *given)
    return sizes, {"strides": strides, "pads": pads, "dilations": dilations}


@lru_cache(maxsize=1024)  # each pass makes a layer again
def _window(dims: Shape, kernel: Shape, strides: Ints, pads: Ints, dilations: Ints) -> tuple[Shape, ...]:
    count = len(dims) - 2
    strides, dilations = _steps(strides, count, "strides", 1), _steps(dilations, count, "dilations", 1)
    pads = _steps(pads, 2 * count, "pads", 0)
    dilations = tuple(dilation if k > 1 else 1 for k, dilation in zip(kernel, dilations, strict=True))
    # Any stride that leaves the padded input gives one window, and a huge one would overflow a file's fields.
    padded = (size + pads[axis] + pads[axis + count] for axis, size in enumerate(dims[2:]))
    strides = tuple(min(stride, max(size, _LONG_STRIDE)) for stride, size in zip(strides, padded, strict=True))
    sizes, ends = [], []
    for axis, size in enumerate(dims[2:]):
        span = extent(kernel[axis], dilations[axis])
        room = size + pads[axis] + pads[axis + count] - span
        require(room >= 0, lambda: f"the window {shown(kernel)} is larger than its input of {shown(dims)}")
        sizes.append(room // strides[axis] + 1)
        ends.append(max(0, pads[axis + count] - room % strides[axis]))
    return tuple(sizes), strides, (*pads[:count], *ends), dilations


def _check_weight(x: Value, weight: Value, group: int, *, transposed: bool) -> None:
    _image(x, 4, 5)
    fits = weight.rank == x.rank and group > 0 and weight.dims[0] % group == 0
    if not fits or x.dims[1] != (weight.dims[0] if transposed else weight.dims[1] * group):
        raise ModelError(f"a weight of {shown(weight.dims)} in {group} group(s) does not fit the input {shown(x.dims)}")


@defines("Conv", kind=OperatorKind.SPATIAL)
def conv(
    x: Value,
    weight: Value,
    bias: Value,
    *,
    strides: Ints = None,
    pads: Ints = None,
    dilations: Ints = None,
    group: int = 1,
) -> Signature:
    """Takes a weight of `[out, in / group, H, W]`, and always a bias."""
    _check_weight(x, weight, group, transposed=False)
    _per_channel(weight.dims[0], bias)
    sizes, window = window_of(x, weight.dims[2:], strides, pads, dilations)
    return gives((x.dims[0], weight.dims[0], *sizes), x.element, **window, group=int(group))


@defines("ConvTranspose", kind=OperatorKind.SPATIAL)
def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value,
    *,
    strides: Ints = None,
    pads: Ints = None,
    dilations: Ints = None,
    output_padding: Ints = None,
    group: int = 1,
) -> Signature:
    """Takes a weight of `[in, out / group, H, W]`. An axis has end padding or output padding, never both."""
    _check_weight(x, weight, group, transposed=True)
    count, channels = x.rank - 2, weight.dims[1] * group
    _per_channel(channels, bias)
    strides, dilations = _steps(strides, count, "strides", 1), _steps(dilations, count, "dilations", 1)
    pads, extra = _steps(pads, 2 * count, "pads", 0), _steps(output_padding, count, "output_padding", 0)
    ends = [pads[count + axis] - extra[axis] for axis in range(count)]
    sizes = [
        (size - 1) * strides[axis] + extent(weight.dims[2 + axis], dilations[axis]) - pads[axis] - ends[axis]
        for axis, size in enumerate(x.dims[2:])
    ]
    require(min(sizes) > 0, lambda: f"pads={list(pads)} leaves no output of {shown(x.dims)}")
    return gives(
        (x.dims[0], channels, *sizes),
        x.element,
        strides=strides,
        pads=(*pads[:count], *(max(end, 0) for end in ends)),
        dilations=dilations,
        output_padding=tuple(max(-end, 0) for end in ends),
        group=int(group),
    )


@defines("MaxPool", "AveragePool", kind=OperatorKind.SPATIAL)
def pool(
    x: Value, *, kernel_shape: Sequence[int], strides: Ints = None, pads: Ints = None, dilations: Ints = None
) -> Signature:
    """Pools without counting the padding, either towards a maximum or in an average's divisor."""
    _image(x, 4, 5)
    kernel = _steps(kernel_shape, x.rank - 2, "kernel_shape", 1)
    sizes, window = window_of(x, kernel, strides, pads, dilations)
    spans = [extent(k, dilation) for k, dilation in zip(kernel, window["dilations"], strict=True)]
    require(all(pad < span for pad, span in zip(window["pads"], spans * 2, strict=True)), "a window holds only padding")
    return gives((*x.dims[:2], *sizes), x.element, kernel_shape=kernel, **window)


@defines("BatchNormalization", kind=OperatorKind.SPATIAL)
def batch_normalization(x: Value, scale: Value, shift: Value) -> Signature:
    """Computes `x * scale + shift` for each channel. The statistics are folded in."""
    _image(x)
    _per_channel(x.dims[1], scale, shift)
    return gives(x.dims, x.element)


@defines("InstanceNormalization", kind=OperatorKind.SPATIAL)
def instance_normalization(x: Value, scale: Value, shift: Value, *, epsilon: float) -> Signature:
    _image(x)
    _per_channel(x.dims[1], scale, shift)
    return gives(x.dims, x.element, epsilon=float(epsilon))


@defines("LRN", kind=OperatorKind.SPATIAL)
def lrn(x: Value, *, size: int, alpha: float, beta: float, bias: float) -> Signature:
    _image(x)
    require(size > 0, f"size={size} is not positive")
    return gives(x.dims, x.element, size=int(size), alpha=float(alpha), beta=float(beta), bias=float(bias))


@defines("Resize", kind=OperatorKind.SPATIAL)
def resize(
    x: Value,
    *,
    size: Sequence[int],
    mode: str,
    coordinates: str = "half_pixel",
    rounding: str = "floor",
    scales: Sequence[float] = (),
    cubic_a: float = -0.75,
    exclude_outside: bool = False,
) -> Signature:
    """Resizes the height and width. `scales` is empty unless the source's differ from the ratio of the sizes."""
    _image(x)
    size = _steps(size, 2, "size", 1)
    require_choice("mode", mode, ("nearest", "linear", "cubic"))
    require_choice("coordinate_transformation_mode", coordinates, RESIZE_COORDINATES)
    require_choice("nearest_mode", rounding, RESIZE_ROUNDINGS)
    implied = all(scale * old == new for scale, old, new in zip(scales, x.dims[2:], size, strict=False))
    return gives(
        (*x.dims[:2], *size),
        x.element,
        size=size,
        mode=mode,
        coordinates=coordinates,
        rounding=rounding if mode == "nearest" else "floor",
        scales=() if implied else tuple(map(float, scales)),
        cubic_a=float(cubic_a) if mode == "cubic" else -0.75,
        exclude_outside=bool(exclude_outside) and mode == "cubic",
    )


@defines("DepthToSpace", kind=OperatorKind.SPATIAL)
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Signature:
    _image(x)
    batch, channels, height, width = x.dims
    fits = blocksize > 0 and channels % blocksize**2 == 0
    require(fits, f"the input has {channels} channels, expected a multiple of the square of {blocksize=}")
    require_choice("mode", mode, ("DCR", "CRD"))
    dims = integers((batch, channels // blocksize**2, height * blocksize, width * blocksize))
    return gives(dims, x.element, blocksize=int(blocksize), mode=mode if dims[1] > 1 else "DCR")


@defines("SpaceToDepth", kind=OperatorKind.SPATIAL)
def space_to_depth(x: Value, *, blocksize: int) -> Signature:
    _image(x)
    batch, channels, height, width = x.dims
    fits = blocksize > 0 and height % blocksize == width % blocksize == 0
    require(fits, f"the image is {height} x {width}, expected multiples of {blocksize=}")
    dims = integers((batch, channels * blocksize**2, height // blocksize, width // blocksize))
    return gives(dims, x.element, blocksize=int(blocksize))
