"""Operators that read an image at positions which are given as tensors."""

import numpy as np

from modelbuild.base.errors import require_choice
from modelbuild.frontends.onnx.readers.spatial import check_kernel
from modelbuild.frontends.onnx.readers.table import reads
from modelbuild.graph import Builder, Value
from modelbuild.graph.shapes import Ints


@reads("GridSample", "com.microsoft.GridSample")
def grid_sample(
    g: Builder, x: Value, grid: Value, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Value:
    form = {"mode": mode.removeprefix("bi"), "padding_mode": padding_mode, "align_corners": align_corners}
    return g.GridSample(x, grid, **form)


@reads("RoiAlign")
def roi_align(
    g: Builder,
    x: Value,
    boxes: Value,
    images: Value,
    *,
    coordinate_transformation_mode: str = "",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Value:
    coordinates = coordinate_transformation_mode or ("half_pixel" if opset >= 16 else "output_half_pixel")
    require_choice("coordinate_transformation_mode", coordinates, ("half_pixel", "output_half_pixel"))
    form = {"mode": mode, "sampling_ratio": sampling_ratio, "spatial_scale": spatial_scale}
    size = output_height, output_width
    return g.RoiAlign(x, boxes, images, size=size, half_pixel=coordinates == "half_pixel", **form)


@reads("DeformConv")
def deform_conv(
    g: Builder,
    x: Value,
    weight: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    offset_group: int = 1,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    check_kernel(weight, kernel_shape)
    operands = [x, weight, offsets, bias or np.zeros(weight.dims[0]), *filter(None, [mask])]
    window = {"strides": strides or None, "pads": pads or None, "dilations": dilations or None}
    return g.DeformConv(*operands, group=group, offset_group=offset_group, **window)
