"""Exact rewrites that only LiteRT needs. Those of spatial operators expect a channels-first graph."""

import math
from functools import reduce
from typing import Any

import numpy as np

from modelbuild.base.arrays import Shape
from modelbuild.graph import Builder, Node, Value, decompositions
from modelbuild.graph.shapes import extent, same_pads, simplest_transposition
from modelbuild.graph.table import OPERATORS, OperatorKind
from modelbuild.lowering.rewrites import ranks
from modelbuild.targets.litert.geometry import MAX_TRANSPOSED_RANK

_HIGHEST_PRODUCT = 4


def batch_norm_by_conv(g: Builder, x: Value, scale: Value, shift: Value) -> Value:
    """Builds a depthwise Conv, whose int8 form has a scale for each channel."""
    return g.Conv(x, g.Reshape(scale, shape=(scale.size, 1, 1, 1)), shift, group=scale.size)


def dilation_to_zeros(g: Builder, x: Value, weight: Value, bias: Value, *, dilations: Shape, **_: Any) -> Value:
    """Builds a ConvTranspose with zeros between the cells of its kernel, which may be computed at run time."""
    inputs, outputs, height, width = weight.dims
    cells = g.Reshape(weight, shape=(inputs, outputs, height, 1, width, 1))
    spaced = g.Pad(cells, pads=(*[0] * 9, dilations[0] - 1, 0, dilations[1] - 1))
    spaced = g.Reshape(spaced, shape=(inputs, outputs, height * dilations[0], width * dilations[1]))
    kernel = g.Slice(spaced, axes=(2, 3), starts=(0, 0), ends=list(map(extent, (height, width), dilations)))
    return g.again(x, kernel, bias, dilations=None)


def transposed_by_phases(
    g: Builder, x: Value, weight: Value, bias: Value, *, strides: Shape, pads: Shape, group: int, **_: Shape
) -> Value:
    """Rewrites a ConvTranspose as a Conv with a filter for each place within a stride, then interleaves the results."""
    (inputs, outputs, *kernel), (down, across) = weight.dims, strides
    batch, channels, *sizes = g.replacing.result.dims
    taps = [math.ceil(size / stride) for size, stride in zip(kernel, strides, strict=True)]
    whole = g.Pad(weight, pads=(*[0] * 6, taps[0] * down - kernel[0], taps[1] * across - kernel[1]))
    phases = g.Reshape(whole, shape=(group, inputs // group, outputs, taps[0], down, taps[1], across))
    phases = decompositions.flip(g, decompositions.flip(g, phases, 3), 5)
    filters = g.Transpose(phases, perm=(0, 2, 4, 6, 1, 3, 5))
    filters = g.Reshape(filters, shape=(channels * down * across, inputs // group, *taps))
    biases = g.Gather(bias, np.arange(channels).repeat(down * across), axis=0)

    # Whole strides of the cropping are saved by padding less.
    skipped = [min(pads[axis] // strides[axis], taps[axis] - 1) for axis in (0, 1)]
    befores = [taps[axis] - 1 - skipped[axis] for axis in (0, 1)]
    afters = [max(math.ceil((pads[axis] + sizes[axis]) / strides[axis]) - x.dims[2 + axis], 0) for axis in (0, 1)]
    y = g.Conv(x, filters, biases, pads=(*befores, *afters), group=group)
    if down == across:
        y = g.DepthToSpace(y, blocksize=down, mode="CRD")
    else:
        height, width = y.dims[2:]
        y = g.Transpose(g.Reshape(y, shape=(batch, channels, down, across, height, width)), perm=(0, 1, 4, 2, 5, 3))
        y = g.Reshape(y, shape=(batch, channels, height * down, width * across))
    starts = np.subtract(pads[:2], np.multiply(skipped, strides))
    return g.Slice(y, axes=(2, 3), starts=starts, ends=starts + sizes)


def crd_by_filters(g: Builder, x: Value, *, blocksize: int, mode: str) -> Value:
    """Rewrites DepthToSpace in PyTorch's order as one in TensorFlow's, by reordering the Conv before it."""
    assert x.producer is not None
    image, *weights = x.producer.operands
    order = np.arange(x.dims[1]).reshape(-1, blocksize**2).T.ravel()
    (reordered,) = g.repeat(x.producer, image, *(g.Gather(value, order, axis=0) for value in weights))
    return g.DepthToSpace(reordered, blocksize=blocksize)


def shuffle_by_transpose(g: Builder, x: Value, *, group: int) -> Value:
    batch, channels, *sizes = x.dims
    groups = g.Reshape(x, shape=(batch, group, channels // group, *sizes))
    return g.Reshape(g.Transpose(groups, perm=(0, 2, 1, 3, 4)), shape=x.dims)


def max_pads_by_edge(g: Builder, x: Value, *, pads: Shape, **_: Shape) -> Value:
    """Builds a MaxPool without padding, after a Pad that XNNPACK takes: of zeros where none can win, else the edge."""
    unrounded = quantizer.operands[0] if (quantizer := x.made_by("FakeQuantize")) else x
    clamp = unrounded.made_by("Relu", "Clip")
    mode = "constant" if clamp and clamp.attrs.get("low", 0) >= 0 else "edge"
    return g.again(g.Pad(x, pads=(0, 0, *pads[:2], 0, 0, *pads[2:]), mode=mode), pads=None)


def conv_behind(x: Value) -> list[Node] | None:
    """Returns a Conv and the unary functions that lead from it to `x`, if each result has only one reader."""
    chain: list[Node] = []
    while (node := x.producer) is not None and x.sole_consumer is not None:
        chain.insert(0, node)
        if node.op_type == "Conv":
            return chain
        if OPERATORS[node.op_type].kind is not OperatorKind.ELEMENTWISE or len(node.operands) > 1:
            break
        x = node.operands[0]
    return None


def max_pads_by_growing(chain: list[Node], extra: Shape, g: Builder, x: Value, **window: Shape) -> Value:
    """Has the Conv before a MaxPool compute `extra` rows and columns, with which SAME padding starts where it should.

    Only the pool's smaller result is then copied, to drop the windows that met them.
    """
    sizes = tuple(size + more for size, more in zip(x.dims[2:], extra, strict=True))
    pads = same_pads(sizes, window["kernel_shape"], window["strides"], (1, 1))
    pooled = g.again(_with_sizes(g, chain, sizes), pads=pads)
    return g.Slice(pooled, axes=(2, 3), starts=(0, 0), ends=g.replacing.result.dims[2:])


def pool_of_smaller_conv(chain: list[Node], sizes: Shape, g: Builder, x: Value, **_: Shape) -> Value:
    """Has the Conv before a pool leave out the last rows and columns, which no window reaches."""
    return g.again(_with_sizes(g, chain, sizes))


def _with_sizes(g: Builder, chain: list[Node], sizes: Shape) -> Value:
    """Builds a Conv and the functions after it again, with the padding at the ends that gives it these sizes."""
    conv, *functions = chain
    image, weight, _ = conv.operands
    strides, dilations, pads = (conv.attrs[name] for name in ("strides", "dilations", "pads"))
    reach = [(sizes[axis] - 1) * strides[axis] + extent(weight.dims[2 + axis], dilations[axis]) for axis in (0, 1)]
    ends = [max(reach[axis] - image.dims[2 + axis] - pads[axis], 0) for axis in (0, 1)]
    own, g.sources = g.sources, conv.sources
    (y,) = g.repeat(conv, *conv.operands, pads=(*pads[:2], *ends))
    for function in functions:
        (y,) = g.repeat(function, y)
    g.sources = own
    return y


def merged_reshapes(g: Builder, x: Value, *, shape: Shape) -> Value:
    """Builds the Reshape again, which joins it to one that a rewrite has since put before it."""
    return g.again(x)


def merged_pads(g: Builder, x: Value, *, pads: Shape, **_: Any) -> Value:
    assert x.producer is not None
    return g.again(*x.producer.operands, pads=np.add(x.producer.attrs["pads"], pads))


def matmul_by_dense(g: Builder, x: Value, weight: Value) -> Value:
    return decompositions.dense(g, x, g.Transpose(weight, perm=(1, 0)))


def is_simple_power(x: Value, power: Value) -> bool:
    """Tells whether `power_by_products` applies. Integers need it, since POW lacks int64."""
    exponent = power.scalar
    if exponent is None or power.size > 1:
        return False
    if x.is_float and abs(exponent) == 0.5:
        return True
    return exponent.is_integer() and (0 < abs(exponent) <= _HIGHEST_PRODUCT if x.is_float else 0 < exponent < 64)


def power_by_products(g: Builder, x: Value, power: Value) -> Value:
    exponent = power.array.item()
    y = g.Sqrt(x) if abs(exponent) == 0.5 else reduce(g.Mul, [x] * int(abs(exponent)))
    return g.Reshape(y if exponent > 0 else g.Div(1.0, y), shape=g.replacing.result.dims)


def last_index(g: Builder, x: Value, *, axis: int, **_: bool) -> Value:
    """Rewrites an ArgMax or ArgMin that takes the last of equal elements as one of the reversed axis."""
    return g.Sub(x.dims[axis] - 1, g.again(decompositions.flip(g, x, axis), select_last_index=False))


def largest_of_rows(g: Builder, x: Value, *, k: int, axis: int, largest: bool) -> list[Value]:
    """Rewrites a TopK as one of the largest along the last axis."""

    def ordered(value: Value) -> Value:  # the lowest integer has no negative
        return value if largest else g.Neg(value) if x.is_float else g.Sub(np.array(-1).astype(x.element), value)

    values, indices = g.apply("TopK", ordered(decompositions.move_axis(g, x, axis, -1)), k=k, axis=-1)
    return [decompositions.move_axis(g, result, -1, axis) for result in (ordered(values), indices)]


def softmax_of_rows(g: Builder, x: Value, *, axis: int) -> Value:
    """Drops the axes of size 1 that follow a Softmax's own."""
    return g.Reshape(g.again(g.Reshape(x, shape=x.dims[: axis + 1])), shape=x.dims)


def transpose_on_fewest_axes(g: Builder, x: Value, *, perm: Shape) -> Value:
    sizes, order = simplest_transposition(x.dims, perm)
    if len(order) > MAX_TRANSPOSED_RANK:
        return ranks.fewer_axes(g, x, perm=perm)[0]
    return g.Reshape(g.Transpose(g.Reshape(x, shape=sizes), perm=order), shape=g.replacing.result.dims)
