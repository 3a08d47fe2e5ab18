"""Operators on channels-last images. Barracuda lists the width before the height, but for a kernel's axes."""

from functools import partial
from typing import Any

from modelbuild.base.arrays import Array, Shape
from modelbuild.graph import Value
from modelbuild.targets.barracuda.emitter.movement import cut
from modelbuild.targets.barracuda.emitter.network import Network, emits
from modelbuild.targets.barracuda.emitter.tensor import LayerOutput
from modelbuild.targets.barracuda.model import Type

_BLOCK_ORDERS = {"DCR": 0, "CRD": 1}
_NEAREST, _BILINEAR = -1, 1


def _window(strides: Shape, pads: Shape, dilations: Shape = (1, 1)) -> dict[str, Any]:
    assert max(dilations) == 1, "the rules rewrite every dilation"
    top, left, bottom, right = pads
    return {"stride": strides[::-1], "pad": (left, top, right, bottom)}


def _channels(vector: LayerOutput) -> Array:
    return vector.array.reshape(1, 1, 1, -1)


@emits("Conv")
def conv(
    net: Network, result: Value, x: LayerOutput, weight: LayerOutput, bias: LayerOutput, *, group: int, **window: Shape
) -> LayerOutput:
    kind = Type.Conv2D if group == 1 else Type.DepthwiseConv2D
    weights = [weight.array.transpose(2, 3, 1, 0), _channels(bias)]
    return net.add(kind, result.dims, net.view(x), weights=weights, **_window(**window))


@emits("ConvTranspose")
def conv_transpose(
    net: Network,
    result: Value,
    x: LayerOutput,
    weight: LayerOutput,
    bias: LayerOutput,
    *,
    strides: Shape,
    pads: Shape,
    dilations: Shape,
    output_padding: Shape,
    group: int,
) -> LayerOutput:
    # Barracuda crops opposite sides alike and can add to the ends, so a larger crop at an end is a slice.
    starts, ends = pads[:2], pads[2:]
    extras = [start - end + extra for start, end, extra in zip(starts, ends, output_padding, strict=True)]
    batch, height, width, channels = result.dims
    stride = strides[0] if x.dims[2] == 1 else strides[1]  # they are equal wherever there is a second cell
    spread = net.add(
        Type.Conv2DTrans,
        (batch, height - min(extras[0], 0), width - min(extras[1], 0), channels),
        net.view(x),
        weights=[weight.array.transpose(2, 3, 0, 1), _channels(bias)],
        pool=[max(extra, 0) for extra in reversed(extras)],
        **_window((stride, stride), starts * 2),
    )
    return cut(net, spread, {1: range(height), 2: range(width)}) if min(extras) < 0 else spread


def _pool(
    kind: Type, net: Network, result: Value, x: LayerOutput, *, kernel_shape: Shape, **window: Shape
) -> LayerOutput:
    return net.add(kind, result.dims, net.view(x), pool=kernel_shape[::-1], **_window(**window))


emits("MaxPool")(partial(_pool, Type.MaxPool2D))
emits("AveragePool")(partial(_pool, Type.AvgPool2D))


@emits("BatchNormalization")
def scale_bias(net: Network, result: Value, x: LayerOutput, scale: LayerOutput, shift: LayerOutput) -> LayerOutput:
    return net.add(Type.ScaleBias, result.dims, net.view(x), weights=[_channels(scale), _channels(shift)])


@emits("InstanceNormalization")
def normalization(
    net: Network, result: Value, x: LayerOutput, scale: LayerOutput, shift: LayerOutput, *, epsilon: float
) -> LayerOutput:
    weights = [_channels(scale), _channels(shift)]
    return net.add(Type.Normalization, result.dims, net.view(x), weights=weights, beta=epsilon)


@emits("LRN")
def lrn(
    net: Network, result: Value, x: LayerOutput, *, size: int, alpha: float, beta: float, bias: float
) -> LayerOutput:
    weights = [_channels(LayerOutput.constant(bias))]
    return net.add(Type.LRN, result.dims, net.view(x), weights=weights, pool=[size], alpha=alpha, beta=beta)


@emits("Resize")
def resize(net: Network, result: Value, x: LayerOutput, *, size: Shape, mode: str, **sampling: object) -> LayerOutput:
    # The rules admit only what samples as Barracuda does.
    kind = _NEAREST if mode == "nearest" else _BILINEAR
    (rows, spare_rows), (columns, spare_columns) = map(divmod, size, x.dims[1:3])
    if spare_rows or spare_columns:
        return net.add(Type.Resample2D, result.dims, net.view(x), pool=size[::-1], axis=kind)
    return net.add(Type.Upsample2D, result.dims, net.view(x), pool=(columns, rows), axis=kind)


@emits("DepthToSpace")
def depth_to_space(net: Network, result: Value, x: LayerOutput, *, blocksize: int, mode: str) -> LayerOutput:
    return net.add(Type.DepthToSpace, result.dims, net.view(x), pool=[blocksize] * 2, axis=_BLOCK_ORDERS[mode])


@emits("SpaceToDepth")
def space_to_depth(net: Network, result: Value, x: LayerOutput, *, blocksize: int) -> LayerOutput:
    return net.add(Type.SpaceToDepth, result.dims, net.view(x), pool=[blocksize] * 2)
