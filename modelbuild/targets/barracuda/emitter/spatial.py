"""Operators on channels-last images. Barracuda lists the width before the height, but for a kernel's axes."""

from functools import partial, reduce
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.graph import Value
from modelbuild.graph.shapes import with_size
from modelbuild.lowering.rewrites.resizing import resize_taps
from modelbuild.targets.barracuda.emitter.broadcasts import arithmetic
from modelbuild.targets.barracuda.emitter.copies import picked, repeated, swapped
from modelbuild.targets.barracuda.emitter.network import Network, emits
from modelbuild.targets.barracuda.emitter.tensor import LayerOutput
from modelbuild.targets.barracuda.model import Type

_BLOCK_ORDERS = {"DCR": 0, "CRD": 1}
_NEAREST, _BILINEAR = -1, 1


def window(strides: Shape, pads: Shape, dilations: Shape = (1, 1)) -> dict[str, Any]:
    assert max(dilations) == 1, "the rules rewrite every dilation"
    top, left, bottom, right = pads
    return {"stride": strides[::-1], "pad": (left, top, right, bottom)}


def channels(vector: Array) -> Array:
    return vector.reshape(1, 1, 1, -1)


def _pool(
    kind: Type, net: Network, result: Value, x: LayerOutput, *, kernel_shape: Shape, **steps: Shape
) -> LayerOutput:
    return net.add(kind, result.dims, net.view(x), pool=kernel_shape[::-1], **window(**steps))


emits("MaxPool")(partial(_pool, Type.MaxPool2D))
emits("AveragePool")(partial(_pool, Type.AvgPool2D))


@emits("BatchNormalization")
def scale_bias(net: Network, result: Value, x: LayerOutput, scale: LayerOutput, shift: LayerOutput) -> LayerOutput:
    return net.add(Type.ScaleBias, result.dims, net.view(x), weights=[channels(scale.array), channels(shift.array)])


@emits("InstanceNormalization")
def normalization(
    net: Network, result: Value, x: LayerOutput, scale: LayerOutput, shift: LayerOutput, *, epsilon: float
) -> LayerOutput:
    weights = [channels(scale.array), channels(shift.array)]
    return net.add(Type.Normalization, result.dims, net.view(x), weights=weights, beta=epsilon)


@emits("LRN")
def lrn(
    net: Network, result: Value, x: LayerOutput, *, size: int, alpha: float, beta: float, bias: float
) -> LayerOutput:
    weights = [channels(np.array(bias))]
    return net.add(Type.LRN, result.dims, net.view(x), weights=weights, pool=[size], alpha=alpha, beta=beta)


@emits("Resize")
def resize(net: Network, result: Value, x: LayerOutput, **attrs: Any) -> LayerOutput:
    # The rules admit only what samples as Barracuda does.
    kind = _NEAREST if attrs["mode"] == "nearest" else _BILINEAR
    (rows, spare_rows), (columns, spare_columns) = map(divmod, attrs["size"], x.dims[1:3])

    def by_layer() -> LayerOutput:
        if spare_rows or spare_columns:
            return net.add(Type.Resample2D, result.dims, net.view(x), pool=attrs["size"][::-1], axis=kind)
        return net.add(Type.Upsample2D, result.dims, net.view(x), pool=(columns, rows), axis=kind)

    def by_copies() -> LayerOutput:
        wide = repeated(net, x, 3, columns)
        return repeated(net, wide, 2, rows)

    def by_taps() -> LayerOutput:
        down, across = resize_taps(x.dims[1:3], **attrs)
        return _resampled(net, _resampled(net, x, 2, *across), 1, *down)

    return net.cheapest(by_layer, by_copies if kind == _NEAREST else by_taps)


def _resampled(net: Network, x: LayerOutput, axis: int, indices: Array, weights: Array) -> LayerOutput:
    shares = weights.astype(np.float32).reshape(len(weights), *with_size((1, 1, 1, 1), axis, -1))
    terms = [
        arithmetic(net, Type.Mul, picked(net, x, axis, cells.tolist()), LayerOutput.constant(share))
        for cells, share in zip(indices, shares, strict=True)
    ]
    return reduce(partial(arithmetic, net, Type.Add), terms)


@emits("DepthToSpace")
def depth_to_space(net: Network, result: Value, x: LayerOutput, *, blocksize: int, mode: str) -> LayerOutput:
    if mode == "DCR":
        return to_space(net, x, (blocksize, blocksize))
    return net.add(Type.DepthToSpace, result.dims, net.view(x), pool=[blocksize] * 2, axis=_BLOCK_ORDERS[mode])


def to_space(net: Network, x: LayerOutput, block: Shape) -> LayerOutput:
    """Computes DepthToSpace in TensorFlow's order, for a block of any height and width."""
    (batch, height, width, depth), (rows, columns) = x.dims, block
    dims = (batch, height * rows, width * columns, depth // (rows * columns))
    return net.cheapest(
        lambda: net.add(Type.DepthToSpace, dims, net.view(x), pool=block[::-1], axis=_BLOCK_ORDERS["DCR"]),
        lambda: swapped(net, x, batch * height, width, rows, depth // rows),
    ).reshaped(*dims)


@emits("SpaceToDepth")
def space_to_depth(net: Network, result: Value, x: LayerOutput, *, blocksize: int) -> LayerOutput:
    return net.add(Type.SpaceToDepth, result.dims, net.view(x), pool=[blocksize] * 2)
