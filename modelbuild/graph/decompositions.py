"""What source formats have as operators and the core graph builds from others. Frontends and rewrites share these."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from modelbuild.base import limits
from modelbuild.base.arrays import Array
from modelbuild.base.errors import ModelError, require
from modelbuild.graph.builder import Builder, check_folded_size
from modelbuild.graph.shapes import (
    Ints,
    broadcast,
    extent,
    fixed_size,
    integers,
    normal_axes,
    normal_axis,
    shown,
    with_rank,
    with_size,
)
from modelbuild.graph.structure import Value
from modelbuild.graph.table import FLOAT


def squeeze(g: Builder, x: Value, axes: Ints = None) -> Value:
    """Drops the given axes of size 1, or all of them."""
    axes = [axis for axis, size in enumerate(x.dims) if size == 1] if axes is None else normal_axes(axes, x.rank)
    are_ones = all(x.dims[axis] == 1 for axis in axes)
    require(are_ones, lambda: f"axes {list(axes)} of {shown(x.dims)} are not all of size 1")
    return g.Reshape(x, shape=[size for axis, size in enumerate(x.dims) if axis not in axes])


def unsqueeze(g: Builder, x: Value, axes: Sequence[int]) -> Value:
    """Adds axes of size 1, at these positions of the result."""
    dims = list(x.dims)
    for axis in normal_axes(axes, x.rank + len(axes)):
        dims.insert(axis, 1)
    return g.Reshape(x, shape=dims)


def flatten(g: Builder, x: Value, axis: int = 1) -> Value:
    """Returns a matrix: the axes before `axis`, by the rest."""
    return g.Reshape(x, shape=(math.prod(x.dims[:axis]), math.prod(x.dims[axis:])))


def stack(g: Builder, parts: Sequence[Value], axis: int) -> Value:
    return g.Concat(*(unsqueeze(g, part, [axis]) for part in parts), axis=axis)


def unstack(g: Builder, x: Value, axis: int) -> list[Value]:
    """Returns the steps along an axis. Every recurrence is unrolled from these, so a long one is refused here."""
    axis = normal_axis(axis, x.rank)
    count = fixed_size(x.dims, axis)
    check_iterations(count)
    return [squeeze(g, cut(g, x, axis, index, index + 1), [axis]) for index in range(count)]


def check_iterations(count: int, nodes_each: int = 0) -> None:
    """Refuses a loop that is too long, or too large once it is unrolled."""
    steps, nodes = limits.MAX_ITERATIONS, limits.MAX_NODES
    require(count <= steps, f"{count:,} steps are past the limit of {steps:,} iterations")
    if count * nodes_each > nodes:
        raise ModelError(f"{count:,} steps of {nodes_each:,} nodes each are past the limit of {nodes:,} nodes")


def cut(g: Builder, x: Value, axis: int, start: int, end: int, step: int = 1) -> Value:
    """Takes a slice along one axis."""
    return g.Slice(x, axes=[axis], starts=[start], ends=[end], steps=[step])


def flip(g: Builder, x: Value, axis: int) -> Value:
    return cut(g, x, axis, -1, -fixed_size(x.dims, axis) - 1, -1)


def split_evenly(g: Builder, x: Value, axis: int, count: int) -> Sequence[Value]:
    return g.apply("Split", x, axis=axis, sizes=[x.dims[normal_axis(axis, x.rank)] // count] * count)


def move_axis(g: Builder, x: Value, origin: int, destination: int) -> Value:
    perm = list(range(x.rank))
    perm.insert(normal_axis(destination, x.rank), perm.pop(origin))
    return g.Transpose(x, perm=perm)


def reduce(g: Builder, op: str, x: Value, axes: Sequence[int], *, keepdims: bool) -> Value:
    """Applies one of the Reduce operators."""
    (reduced,) = g.apply(op, x, axes=axes)
    return reduced if keepdims else squeeze(g, reduced, axes)


def broadcast_to(g: Builder, x: Value, dims: Sequence[int]) -> Value:
    """Computes ONNX's Expand. `dims` may hold the dynamic batch, so this also fills a tensor of such a shape."""
    dims = broadcast(x.dims, integers(dims))
    x = g.Reshape(x, shape=with_rank(x.dims, len(dims)))
    x = g.Tile(x, repeats=[1 if have == want else abs(want) for have, want in zip(x.dims, dims, strict=True)])
    for axis, (have, want) in enumerate(zip(x.dims, dims, strict=True)):
        if have != want:
            batched = [value for value in g.graph.feeds if value.dims[:1] == (-1,)]
            require(batched, "no input starts with the dynamic batch")
            x = g.RepeatBatch(x, batched[0], axis=axis)
    return x


def pad(g: Builder, x: Value, pads: Sequence[int], mode: str = "constant", value: float = 0.0) -> Value:
    """Pads a tensor. A negative amount crops, and the mode may also be "symmetric" or "wrap"."""
    require(len(pads) == 2 * x.rank, lambda: f"pads={list(integers(pads))} does not fit {shown(x.dims)}")
    for axis, (before, after) in enumerate(zip(pads[: x.rank], pads[x.rank :], strict=True)):
        if min(before, after) < 0:
            x = cut(g, x, axis, max(-before, 0), max(fixed_size(x.dims, axis) + min(after, 0), 0))
    pads = [max(amount, 0) for amount in integers(pads)]
    if mode == "symmetric" and any(pads):
        return g.SymmetricPad(x, pads=pads)
    if mode in ("symmetric", "wrap"):
        return pad_by_gather(g, x, pads=pads, mode=mode)
    return g.Pad(x, pads=pads, mode=mode, value=value)


def pad_by_gather(g: Builder, x: Value, *, pads: Sequence[int], mode: Any, value: float = 0.0) -> Value:
    """Applies any of NumPy's padding modes that repeat the input's own cells."""
    for axis, amounts in enumerate(zip(pads[: x.rank], pads[x.rank :], strict=True)):
        if any(amounts):
            check_folded_size((x.dims[axis] + sum(amounts),), np.dtype(np.int64))
            x = g.Gather(x, np.pad(np.arange(fixed_size(x.dims, axis)), amounts, mode), axis=axis)
    return x


def matmul(g: Builder, a: Value, b: Value) -> Value:
    """Computes NumPy's matmul, in which either operand may be a vector."""
    product = g.MatMul(unsqueeze(g, a, [0]) if a.rank == 1 else a, unsqueeze(g, b, [1]) if b.rank == 1 else b)
    return squeeze(g, product, [axis for axis, operand in ((-2, a), (-1, b)) if operand.rank == 1])


def dense(g: Builder, x: Value, weight: Value, bias: Value | None = None) -> Value:
    """Computes `x @ weight.T + bias` on the last axis, at any rank."""
    require(x.rank and weight.rank == 2, lambda: f"a weight of {shown(weight.dims)} does not fit {shown(x.dims)}")
    if not weight.is_constant or (bias is not None and not bias.is_constant):
        product = matmul(g, x, g.Transpose(weight, perm=(1, 0)))
        return product if bias is None else g.Add(product, bias)
    rows = g.Gemm(flatten(g, x, -1), weight, np.zeros(weight.dims[0], FLOAT) if bias is None else bias)
    return g.Reshape(rows, shape=(*x.dims[:-1], weight.dims[0]))


def _check_weight(x: Value, weight: Value) -> None:
    require(weight.rank == x.rank > 2, lambda: f"a weight of {shown(weight.dims)} does not fit the input {x}")


def conv(g: Builder, x: Value, weight: Value, bias: Value | None = None, **attrs: Any) -> Value:
    """Applies Conv in one to three dimensions, with or without a bias."""
    _check_weight(x, weight)
    return _windowed(g, g.Conv, [x, weight], np.zeros(weight.dims[0], FLOAT) if bias is None else bias, **attrs)


def conv_transpose(
    g: Builder, x: Value, weight: Value, bias: Value | None = None, *, group: int = 1, **attrs: Any
) -> Value:
    """Applies ConvTranspose in one to three dimensions, with or without a bias. A negative end pad adds output."""
    _check_weight(x, weight)
    count = x.rank - 2
    pads, extra = list(attrs.get("pads") or [0] * 2 * count), attrs.get("output_padding") or [0] * count
    attrs["output_padding"] = [more - min(end, 0) for more, end in zip(extra, pads[count:], strict=False)]
    attrs["pads"] = pads[:count] + [max(end, 0) for end in pads[count:]]
    zeros = np.zeros(weight.dims[1] * max(group, 0), FLOAT)
    return _windowed(g, g.ConvTranspose, [x, weight], zeros if bias is None else bias, group=group, **attrs)


def pool(
    g: Builder, op: str, x: Value, *, ceil_mode: bool = False, count_include_pad: bool = False, **window: Any
) -> Value:
    """Applies MaxPool or AveragePool in one to three dimensions, with ONNX's options."""
    pads, count = pool_pads(x, ceil_mode=ceil_mode, **window), x.rank - 2
    if count_include_pad:
        counted = pool_pads(x, ceil_mode=False, **window)
        x = g.Pad(x, pads=[0, 0, *counted[:count], 0, 0, *counted[count:]])
        pads = [whole - part for whole, part in zip(pads, counted, strict=True)]
    steps = {name: window.get(name) or None for name in ("strides", "dilations")}
    return _windowed(g, getattr(g, op), [x], kernel_shape=window["kernel_shape"], pads=pads, **steps)


def pool_pads(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    ceil_mode: bool,
    strides: Ints = None,
    pads: Ints = None,
    dilations: Ints = None,
) -> list[int]:
    """Returns a pool's pads, with as much more at each end as stands in for `ceil_mode`."""
    count = x.rank - 2
    strides, dilations, pads = strides or [1] * count, dilations or [1] * count, list(pads or [0] * 2 * count)
    fits = len(kernel_shape) == len(strides) == len(dilations) == count and len(pads) == 2 * count and min(strides) > 0
    require(fits, f"a window with {kernel_shape=}, {strides=} and {pads=} does not fit an input of {shown(x.dims)}")
    for axis in range(count if ceil_mode else 0):
        reach = x.dims[2 + axis] + pads[axis]
        room = reach + pads[count + axis] - extent(kernel_shape[axis], dilations[axis])
        extra = -room % strides[axis]
        pads[count + axis] += extra if room + extra < reach else 0  # a window may not start in the end padding
    return pads


def window_of_signal(attrs: dict[str, Any]) -> dict[str, Any]:
    """Returns the attributes of a window on a signal, for that signal as an image of height 1."""
    neutral = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 0, "pads": 0}
    given = [name for name in neutral if attrs.get(name) is not None]
    return attrs | {name: [entry for own in attrs[name] for entry in (neutral[name], own)] for name in given}


def _windowed(g: Builder, make: Callable[..., Value], tensors: list[Value], *rest: Any, **attrs: Any) -> Value:
    """Applies a spatial operator, with a signal raised to an image of height 1."""
    if tensors[0].rank != 3:
        return make(*tensors, *rest, **attrs)
    return squeeze(g, make(*(unsqueeze(g, tensor, [2]) for tensor in tensors), *rest, **window_of_signal(attrs)), [2])


def batch_norm(
    g: Builder,
    x: Value,
    *,
    mean: ArrayLike,
    variance: ArrayLike,
    epsilon: float,
    scale: ArrayLike = 1.0,
    shift: ArrayLike = 0.0,
    axis: int = 1,
) -> Value:
    """Applies batch normalisation with constant statistics, along any axis."""
    vectors = [np.asarray(vector, np.float64).ravel() for vector in (mean, variance, scale, shift)]
    channels = x.dims[normal_axis(axis, x.rank)]
    require(all(len(vector) in (1, channels) for vector in vectors), f"the statistics do not fit {channels} channels")
    with np.errstate(all="ignore"):
        factor = vectors[2] / np.sqrt(vectors[1] + epsilon)
        return scale_shift(g, x, factor, vectors[3] - vectors[0] * factor, axis)


def standardize(g: Builder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    """Computes `(x - mean) / sqrt(variance + epsilon)` along the axes."""
    centred = g.Sub(x, g.ReduceMean(x, axes=axes))
    return g.Div(centred, g.Sqrt(g.Add(g.ReduceMean(g.Mul(centred, centred), axes=axes), epsilon)))


def scale_shift(g: Builder, x: Value, scale: Array, shift: Array, axis: int = 1) -> Value:
    """Computes `x * scale + shift`, with vectors that run along one axis."""
    axis = normal_axis(axis, x.rank)
    scale, shift = (np.full(x.dims[axis], vector) for vector in (scale, shift))
    if x.rank == 4 and axis == 1:
        return g.BatchNormalization(x, scale, shift)
    spread = with_size((1,) * x.rank, axis, x.dims[axis])
    return g.Add(g.Mul(x, scale.reshape(spread)), shift.reshape(spread))


def instance_norm(g: Builder, x: Value, scale: Value, shift: Value, *, epsilon: float) -> Value:
    """Applies InstanceNormalization with any number of spatial axes."""
    require(x.rank > 2, lambda: f"the input has shape {shown(x.dims)}, expected spatial axes after the channels")
    image = g.Reshape(x, shape=(*x.dims[:2], math.prod(x.dims[2:-1]), x.dims[-1]))
    return g.Reshape(g.InstanceNormalization(image, scale, shift, epsilon=epsilon), shape=x.dims)
