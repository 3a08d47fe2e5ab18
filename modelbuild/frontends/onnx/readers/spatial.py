"""Convolutions, pools and blocks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.errors import require, require_choice
from modelbuild.frontends.onnx.readers.table import ints, reads
from modelbuild.graph import Builder, Value, batches, decompositions, sampling
from modelbuild.graph.indexing import counted
from modelbuild.graph.shapes import Ints, extent, integers, same_pads, shown

_SAME = ("SAME_UPPER", "SAME_LOWER")


def _steps(x: Value, given: Ints) -> Shape:
    return integers(given or [1] * (x.rank - 2))


def _pads(x: Value, kernel: Sequence[int], auto_pad: str, pads: Ints, strides: Ints, dilations: Ints) -> Ints:
    require_choice("auto_pad", auto_pad, ("", "NOTSET", "VALID", *_SAME))
    if auto_pad not in _SAME:
        return None if auto_pad == "VALID" else pads or None
    steps = _steps(x, strides), _steps(x, dilations)
    return same_pads(x.dims[2:], integers(kernel), *steps, lower=auto_pad == "SAME_LOWER")


def check_kernel(weight: Value, kernel_shape: Ints) -> None:
    fits = not kernel_shape or tuple(kernel_shape) == weight.dims[2:]
    require(fits, lambda: f"kernel_shape is {kernel_shape}, expected the weight's {shown(weight.dims[2:])}")


@reads("Conv")
def conv(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    check_kernel(weight, kernel_shape)
    pads = _pads(x, weight.dims[2:], auto_pad, pads, strides, dilations)
    window = {"strides": strides or None, "pads": pads, "dilations": dilations or None}
    return decompositions.conv(g, x, weight, bias, group=group, **window)


@reads("ConvTranspose")
def conv_transpose(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    check_kernel(weight, kernel_shape)
    sizes, strides, dilations = np.array(x.dims[2:]), _steps(x, strides), _steps(x, dilations)
    if output_shape or auto_pad in _SAME:
        wanted = output_shape[-len(sizes) :] if output_shape else sizes * strides
        spans = list(map(extent, weight.dims[2:], dilations))
        surplus = (sizes - 1) * strides + spans + (output_padding or 0) - wanted
        before = np.maximum(surplus + (auto_pad != "SAME_UPPER"), 0) // 2
        pads = integers([*before, *(surplus - before)])
    else:
        pads = _pads(x, weight.dims[2:], auto_pad, pads, strides, dilations)
    window = {"strides": strides, "pads": pads, "dilations": dilations, "output_padding": output_padding}
    return decompositions.conv_transpose(g, x, weight, bias, group=group, **window)


@reads("MaxPool", "AveragePool")
def pool(
    g: Builder,
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
    op: str,
    outputs_needed: Sequence[bool],
) -> Value | tuple[Value, Value]:
    counts_pads = bool(count_include_pad) and op == "AveragePool"
    pads = _pads(x, kernel_shape, auto_pad, pads, strides, dilations)
    window: dict[str, Any] = {"kernel_shape": kernel_shape, "strides": strides, "pads": pads, "dilations": dilations}
    if op == "MaxPool" and any(outputs_needed[1:]):
        values, indices = sampling.max_pool_with_indices(g, x, ceil_mode=bool(ceil_mode), **window)
        return values, g.Gather(_column_major(x.dims), indices, axis=0) if storage_order else indices
    pooled = decompositions.pool(g, op, x, ceil_mode=bool(ceil_mode), count_include_pad=counts_pads, **window)
    # ONNX counts the cells that ceil_mode adds, and onnxruntime does not. Without dilation, PyTorch settles it for
    # onnxruntime. PyTorch has no dilated average.
    if ceil_mode and counts_pads and max(dilations or [1]) > 1:
        require(
            pooled.dims == decompositions.pool(g, op, x, **window).dims,
            "ONNX and onnxruntime divide a dilated window that ceil_mode adds by different counts. "
            "Pad the input instead, or set count_include_pad=0",
        )
    return pooled


def _column_major(dims: Shape) -> Array:
    """Returns, for each row-major position, the position when the spatial axes are in reverse order."""
    return counted((*dims[:2], *dims[:1:-1])).transpose(0, 1, *range(len(dims) - 1, 1, -1)).ravel()


@reads("MaxUnpool")
def max_unpool(
    g: Builder,
    x: Value,
    indices: Value,
    shape: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    if shape is None:
        margins = np.reshape(pads or [0] * 2 * len(kernel_shape), (2, -1)).sum(axis=0)
        size = integers((np.array(x.dims[2:]) - 1) * _steps(x, strides) + kernel_shape - margins)
    else:
        dims = batches.sizes_in(shape)
        require(dims[:2] == x.dims[:2], f"output_shape is {shown(dims)}, expected it to start with {shown(x.dims[:2])}")
        size = dims[2:]
    return sampling.max_unpool(g, x, indices, size)


@reads("Col2Im")
def col2im(
    g: Builder, x: Value, size: Value, block: Value, *, dilations: Ints = None, pads: Ints = None, strides: Ints = None
) -> Value:
    window = {"strides": strides or None, "pads": pads or None, "dilations": dilations or None}
    return g.Col2Im(x, size=ints(size), kernel_shape=ints(block), **window)


@reads("LpPool")
def norm_pool(
    g: Builder,
    x: Value,
    *,
    kernel_shape: Sequence[int],
    p: int = 2,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    require(not ceil_mode, "ceil_mode=1 is not supported")
    pads = _pads(x, kernel_shape, auto_pad, pads, strides, dilations)
    window: dict[str, Any] = {"kernel_shape": kernel_shape, "strides": strides, "pads": pads, "dilations": dilations}
    mean = decompositions.pool(g, "AveragePool", g.Pow(g.Abs(x), p), count_include_pad=True, **window)
    return g.Pow(g.Mul(mean, int(np.prod(kernel_shape))), 1 / p)


@reads("GlobalAveragePool", "GlobalMaxPool")
def global_pool(g: Builder, x: Value, *, op: str) -> Value:
    return (g.ReduceMax if op == "GlobalMaxPool" else g.ReduceMean)(x, axes=range(2, x.rank))


@reads("GlobalLpPool")
def global_norm_pool(g: Builder, x: Value, *, p: int = 2) -> Value:
    return g.Pow(g.ReduceSum(g.Pow(g.Abs(x), p), axes=range(2, x.rank)), 1 / p)


@reads("DepthToSpace")
def depth_to_space(g: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    return g.DepthToSpace(x, blocksize=blocksize, mode=mode)


@reads("SpaceToDepth")
def space_to_depth(g: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    require_choice("mode", mode, ("DCR", "CRD"))
    blocks = g.SpaceToDepth(x, blocksize=blocksize)
    return blocks if mode == "DCR" else g.ChannelShuffle(blocks, group=blocksize**2)
