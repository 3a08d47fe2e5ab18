"""Operators that read or write an image at positions which no plain window gives.

They are core operators so that an ONNX artifact keeps them. Each has a standard rewrite, which is channels first, so
none counts as spatial. Those that index across the batch need its size.
"""

import math
from collections.abc import Sequence
from typing import Any

from modelbuild.base.errors import require, require_choice
from modelbuild.graph.operators import spatial
from modelbuild.graph.shapes import Ints, fixed_size, integers, is_dynamic, shown
from modelbuild.graph.structure import Value
from modelbuild.graph.table import FLOAT, INT64, Signature, defines, gives


def _require_floats(**operands: Value) -> None:
    for name, operand in operands.items():
        require(operand.is_float, f"the {name} has type {operand.element}, expected float32")


def _require_shape(name: str, operand: Value, *dims: int) -> None:
    require(operand.dims == dims, f"the {name} has shape {shown(operand.dims)}, expected {shown(dims)}")


@defines("GridSample")
def grid_sample(
    x: Value, grid: Value, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: bool = False
) -> Signature:
    """Takes any number of spatial axes, and spells the modes as opset 20 does."""
    _require_floats(input=x, grid=grid)
    require(x.rank == grid.rank > 2, f"the input is {x} and the grid {grid}, expected one rank of at least 3")
    _require_shape("grid", grid, fixed_size(x.dims, 0), *grid.dims[1:-1], x.rank - 2)
    require_choice("mode", mode, ("nearest", "linear", "cubic"))
    require_choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    dims = (*x.dims[:2], *grid.dims[1:-1])
    return gives(dims, FLOAT, mode=mode, padding_mode=padding_mode, align_corners=bool(align_corners))


@defines("RoiAlign")
def roi_align(
    x: Value,
    boxes: Value,
    images: Value,
    *,
    size: Sequence[int],
    mode: str = "avg",
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    half_pixel: bool = True,
) -> Signature:
    """Pools each box, which is left, top, right and bottom, from the entry of the batch that `images` names."""
    _require_floats(input=x, **{"list of boxes": boxes})
    require(x.rank == 4, f"the input has shape {shown(x.dims)}, expected an image")
    fixed_size(x.dims, 0)
    _require_shape("list of boxes", boxes, fixed_size((images.size,), 0), 4)
    require(images.rank == 1 and images.element == INT64, f"the batch indices are {images}, expected a vector of int64")
    require_choice("mode", mode, ("avg", "max"))
    require(len(size) == 2 and min(size) > 0, f"the output size is {list(size)}, expected two sizes above 0")
    require(sampling_ratio >= 0, f"sampling_ratio is {sampling_ratio}, expected at least 0")
    return gives(
        (images.size, x.dims[1], *integers(size)),
        FLOAT,
        size=integers(size),
        mode=mode,
        sampling_ratio=int(sampling_ratio),
        spatial_scale=float(spatial_scale),
        half_pixel=bool(half_pixel),
    )


@defines("DeformConv")
def deform_conv(
    x: Value, weight: Value, offsets: Value, bias: Value, *mask: Value, offset_group: int = 1, **window: Any
) -> Signature:
    """Takes Conv's weight, bias and attributes, on images and volumes."""
    _require_floats(input=x, weight=weight, offset=offsets, bias=bias)
    [(dims, _)], attrs = spatial.conv(x, weight, bias, **window)
    fits = offset_group > 0 and x.dims[1] % offset_group == 0
    require(fits, f"offset_group is {offset_group}, expected a divisor of the {x.dims[1]} channels")
    cells = offset_group * math.prod(weight.dims[2:])
    _require_shape("offset", offsets, fixed_size(x.dims, 0), cells * (x.rank - 2), *dims[2:])
    for factors in mask:
        _require_shape("mask", factors, x.dims[0], cells, *dims[2:])
    return gives(dims, FLOAT, **attrs, offset_group=int(offset_group))


@defines("Col2Im")
def col2im(
    x: Value,
    *,
    size: Sequence[int],
    kernel_shape: Sequence[int],
    strides: Ints = None,
    pads: Ints = None,
    dilations: Ints = None,
) -> Signature:
    """Adds up the patches of `[batch, channels * cells, windows]` in an image of any number of spatial axes."""
    size, kernel = integers(size), integers(kernel_shape)
    fits = len(size) == len(kernel) > 0 and min(*size, *kernel) > 0
    require(fits, f"the image is {list(size)} and the block {list(kernel)}, expected as many sizes, all above 0")
    require(x.rank == 3 and not is_dynamic(x.dims[1:]), f"the input is {x}, expected [batch, columns, blocks]")
    dims = (x.dims[0], x.dims[1] // math.prod(kernel), *size)
    windows, attrs = spatial.window_of(Value(dims, x.element), kernel, strides, pads, dilations)
    _require_shape("input", x, x.dims[0], dims[1] * math.prod(kernel), math.prod(windows))
    return gives(dims, x.element, size=size, kernel_shape=kernel, **attrs)


@defines("MaxPoolWithIndices")
def max_pool_with_indices(x: Value, **window: Any) -> Signature:
    """Gives MaxPool's result, and the row-major position in `x` of each window's first maximum."""
    [(dims, element)], attrs = spatial.pool(x, **window)
    fixed_size(x.dims, 0)
    return Signature([(dims, element), (dims, INT64)], attrs)


@defines("MaxUnpool")
def max_unpool(x: Value, indices: Value, *, size: Sequence[int], **window: Sequence[int]) -> Signature:
    """Writes each element at its row-major position in an image of zeros.

    If the attributes of a pool are given, each position is known to lie in the element's own window of that pool.
    """
    _require_floats(input=x)
    require(indices.element == INT64, f"indices have type {indices.element}, expected int64")
    require(x.rank > 2 and len(size) == x.rank - 2, f"the output size is {list(size)}, which does not fit {x}")
    require(min(size) > 0, f"the output size is {list(size)}, expected sizes above 0")
    _require_shape("tensor of indices", indices, fixed_size(x.dims, 0), *x.dims[1:])
    attrs = {name: integers(entries) for name, entries in sorted(window.items())}
    return gives((*x.dims[:2], *integers(size)), FLOAT, size=integers(size), **attrs)


@defines("AntialiasedResize")
def antialiased_resize(x: Value, *, mode: str, exclude_outside: bool = False, **form: Any) -> Signature:
    """Stands for Resize with antialias=1, whose filter is widened along an axis that shrinks."""
    _require_floats(input=x)
    require_choice("mode", mode, ("linear", "cubic"))
    results, attrs = spatial.resize(x, mode=mode, **form)
    return Signature(results, {**attrs, "exclude_outside": bool(exclude_outside)})
