"""Finding the tensors' shapes, which a file does not hold, without making the large ones.

The model is run on blanks: zeros that take no memory. A layer that only rearranges its input makes another blank by
itself, and most others have a rule here, so that a size that damage has made huge costs nothing. The few that have
neither, such as Conv3D and LSTM, are run.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.op_table import OpTable
from modelbuild.targets.barracuda.model import PADS, REDUCTIONS, Layer, Type
from modelbuild.targets.barracuda.simulator import linear, spatial
from modelbuild.targets.barracuda.simulator.arithmetic import BROADCASTING, noise_shape
from modelbuild.targets.barracuda.simulator.axes import bounded, chosen_axis, image, matrix, per_axis, spread

SizeRule: TypeAlias = Callable[..., Sequence[int]]  # takes what the layer's kernel takes

_RULES: OpTable[Type, SizeRule] = OpTable()
_MOST_COMPUTED = 2**16  # elements. A small layer is run, since its result may be a later one's count


def blank(shape: Sequence[int]) -> Array:
    return np.broadcast_to(np.float32(0), bounded(shape))


def blank_result(layer: Layer, operands: Sequence[Array]) -> Array | None:
    """Returns a blank in the result's shape, or None if the layer is to be run."""
    if layer.type not in _RULES:
        return None
    shape = spread(_RULES[layer.type](layer, *operands))
    return blank(shape) if max([math.prod(shape), *(x.size for x in operands)]) > _MOST_COMPUTED else None


def stand_ins(layer: Layer, inputs: list[Array]) -> list[Array]:
    """Returns inputs of the same shapes, for the layers that could refuse what a run on zeros gives them."""
    if layer.type is Type.Gather:
        return inputs[:1] + [blank(indices.shape) for indices in inputs[1:]]
    if layer.type is Type.TopKIndices:
        return [np.arange(x.size, dtype=np.float32).reshape(x.shape) for x in inputs[:1]] + inputs[1:]
    return inputs


def _along(x: Array, axis: int, size: int) -> Shape:
    return (*x.shape[:axis], size, *x.shape[axis + 1 :])


def _slid(layer: Layer, x: Array, kernel: Sequence[int], channels: int) -> Shape:
    batch, height, width, _ = image(x).shape
    window = spatial.window_of(layer, x, kernel, channels)
    (down, across), (top, left, bottom, right) = window["strides"], window["pads"]
    rows, columns = top + height + bottom - kernel[0], left + width + right - kernel[1]
    return batch, rows // down + 1, columns // across + 1, channels


@_RULES.register(Type.Activation, Type.ScaleBias, Type.Normalization, Type.LRN)
def _unchanged(layer: Layer, x: Array, *parameters: Array) -> Shape:
    return x.shape


@_RULES.register(*BROADCASTING)
def _broadcast(layer: Layer, *operands: Array) -> Shape:
    return np.broadcast_shapes(*(operand.shape for operand in operands))


@_RULES.register(*REDUCTIONS, Type.ArgMax, Type.ArgMin)
def _reduced(layer: Layer, x: Array, *unused: Array) -> Shape:
    return _along(x, chosen_axis(layer, last_by_default=layer.type in REDUCTIONS), 1)


@_RULES.register(Type.Dense)
def _dense(layer: Layer, x: Array, weights: Array, bias: Array) -> Shape:
    return linear.product_shape(matrix(x), matrix(weights))


@_RULES.register(Type.MatMul)
def _matmul(layer: Layer, a: Array, b: Array) -> Shape:
    a, b, rank = linear.stacks_of(layer, a, b)
    return linear.unstack(blank(linear.product_shape(a, b)), rank).shape


@_RULES.register(Type.Conv2D, Type.DepthwiseConv2D)
def _conv(layer: Layer, x: Array, kernel: Array, bias: Array) -> Shape:
    return _slid(layer, x, image(kernel).shape[:2], kernel.shape[-1])


@_RULES.register(Type.Conv2DTrans)
def _conv_transpose(layer: Layer, x: Array, kernel: Array, bias: Array) -> Shape:
    (batch, height, width, _), (rows, columns, _, channels) = image(x).shape, image(kernel).shape
    (top, left, bottom, right), stride = spatial.crops_of(layer, x, image(kernel)), layer.stride[0]
    return batch, (height - 1) * stride + rows - top - bottom, (width - 1) * stride + columns - left - right, channels


@_RULES.register(Type.MaxPool2D, Type.AvgPool2D)
def _pool(layer: Layer, x: Array) -> Shape:
    return _slid(layer, x, layer.pool[::-1], x.shape[-1])


@_RULES.register(Type.GlobalMaxPool2D, Type.GlobalAvgPool2D)
def _global_pool(layer: Layer, x: Array) -> Shape:
    return len(image(x)), x.shape[-1]


@_RULES.register(*PADS)
def _pad(layer: Layer, x: Array) -> Shape:
    return tuple((image(x).shape + spatial.sides_of(layer).sum(1)).tolist())


@_RULES.register(Type.Upsample2D, Type.Resample2D)
def _resize(layer: Layer, x: Array) -> Shape:
    return spatial.resized_shape(layer, image(x))


@_RULES.register(Type.Tile)
def _tile(layer: Layer, x: Array) -> Shape:
    return tuple(size * count for size, count in zip(x.shape, per_axis(layer.pool, x), strict=True))


@_RULES.register(Type.Concat)
def _concat(layer: Layer, *operands: Array) -> Shape:
    axis = chosen_axis(layer)
    (shape,) = {_along(x, axis, sum(operand.shape[axis] for operand in operands)) for x in operands}
    return shape


@_RULES.register(Type.Gather)
def _gather(layer: Layer, x: Array, indices: Array) -> Shape:
    return _along(x, chosen_axis(layer, last_by_default=False), indices.size)


_RULES.add((Type.RandomNormal, Type.RandomUniform), noise_shape)


@_RULES.register(Type.Multinomial)
def _multinomial(layer: Layer, logits: Array) -> Shape:
    (count,) = layer.pool
    return len(matrix(logits)), count
