"""The uint8 side of a net: what the quantizer is told, and which nodes of its graph then run on integers.

A node that has no uint8 form here runs in float, between a Dequantize and a Quantize, so any placement of
FakeQuantize nodes gives the graph's numbers.
"""

from collections.abc import Sequence

import numpy as np

from modelbuild.formats.mace.format import DataType, Eltwise
from modelbuild.graph import Node, Value
from modelbuild.lowering.per_tensor import PerTensorParams
from modelbuild.lowering.quantization_config import AVERAGING, REARRANGING, SELECTING, QuantizationConfig, WeightType
from modelbuild.targets.netdef.emitter import movement, reductions, spatial
from modelbuild.targets.netdef.emitter.net import NetBuilder, emits
from modelbuild.targets.netdef.emitter.tensors import BufferView

_LAYERS = {"Conv": spatial.conv, "Gemm": reductions.dense}
_SUMS = {"Add": Eltwise.SUM, "Sub": Eltwise.SUB}
_CLAMPS = frozenset({"Relu", "Clip"})
_KEEPS_PARAMS = (REARRANGING - {"Tile"}) | SELECTING | AVERAGING | _CLAMPS
_MOST_DEPTHWISE_CHANNELS = 2048  # whose sums fit the buffer of the uint8 kernel

OPERATORS = frozenset({*_LAYERS, *_SUMS, *_KEEPS_PARAMS, "Concat", "FakeQuantize"})  # those that can run in uint8


def _has_kernel(node: Node) -> bool:
    if node.op_type in _SUMS:
        a, b = node.operands
        return a.dims == b.dims and not a.is_constant and not b.is_constant
    if node.op_type in AVERAGING and node.result.dims[2:] == (1, 1):
        return False  # the kernel keeps its input's scale, which is far too coarse for a global average
    return node.op_type in OPERATORS


# Softmax and Sigmoid have uint8 kernels too, but those truncate to steps of 1/255, and float is nearly as quick.
QUANTIZATION = QuantizationConfig(
    has_kernel=_has_kernel,
    per_tensor=WeightType(low=1),  # the fast integer product is wrong for the value 0
    max_multiplier=1,
    keeps_params=_KEEPS_PARAMS,
    saturates=frozenset({*_LAYERS, *_SUMS}),
)


@emits("FakeQuantize")
def fake_quantize(net: NetBuilder, x: BufferView, *, scale: float, zero_point: int) -> BufferView:
    return net.quantized(x, PerTensorParams(scale, zero_point))


def with_own_params(net: NetBuilder, node: Node, operands: Sequence[BufferView]) -> BufferView | None:
    """Returns the node as a uint8 operator that rescales its result, if it can be one."""
    params = _next_params(node.result)
    if not params or not all(x.is_uint8 or x.is_constant for x in operands):
        return None
    if node.op_type == "Conv" and node.attrs["group"] > 1 and node.operands[1].dims[0] > _MOST_DEPTHWISE_CHANNELS:
        return None
    if node.op_type in _LAYERS:
        weights = _quantized_weights(operands[0], params, *node.operands[1:])
        layer: BufferView | None = weights and _LAYERS[node.op_type](net, operands[0], *weights, params, **node.attrs)
        return layer
    if node.op_type == "Concat":
        return movement.concat(
            net, *(_quantized(x, params) if x.is_constant else x for x in operands), params=params, **node.attrs
        )
    if node.op_type in _SUMS and _has_kernel(node) and operands[0].buffer is not operands[1].buffer:
        pair = [x.reshaped(*operands[0].buffer.dims) for x in operands]
        return net.add("Eltwise", pair, pair[0].dims, params=params, type=_SUMS[node.op_type])
    return None


def takes_uint8(node: Node, x: BufferView) -> bool:
    """Tells whether the node may take `x` as it is. Emitters that are given uint8 use it, if they have a kernel."""
    exact = node.op_type in REARRANGING | SELECTING | {"FakeQuantize", "Relu"} and not node.attrs.get("value")
    return exact or (node.op_type in _KEEPS_PARAMS and _next_params(node.result) == x.buffer.params)


def _next_params(value: Value) -> PerTensorParams | None:
    """Returns the parameters that a result is quantized with next, if nothing but a clamp comes first."""
    consumer = value.sole_consumer
    if consumer and consumer.op_type in _CLAMPS:
        return _next_params(consumer.result)
    if consumer and consumer.op_type == "FakeQuantize":
        return PerTensorParams(**consumer.attrs)
    return None


def _quantized(constant: BufferView, params: PerTensorParams) -> BufferView:
    values = np.rint(constant.array.astype(np.float64) / params.scale) + params.zero_point
    return BufferView.constant(np.clip(values, 0, 255), DataType.UINT8, params)


def _quantized_weights(
    x: BufferView, result: PerTensorParams, weight: Value, bias: Value
) -> tuple[BufferView, BufferView] | None:
    """Returns a layer's weight and bias as integers, if MACE's kernels compute rightly with them."""
    if weight.quant_params is None or x.buffer.params is None:
        return None
    scales, zero_points = np.unique(weight.quant_params.scale), np.unique(weight.quant_params.zero_point)
    if len(scales) > 1 or len(zero_points) > 1:
        return None
    scale, centred = float(scales[0]), weight.quant_params.quantize(weight.array).astype(np.int32) - int(zero_points[0])
    low, high = min(int(centred.min()), 0), max(int(centred.max()), 0)
    if high - low == 255:  # a source model's own weights may use all 256 values; one must go
        scale = float(np.float32(scale * 255 / 253))
        centred = np.rint(weight.array.astype(np.float64) / scale).astype(np.int32)
        low = min(int(centred.min()), 0)
    sum_scale = np.float32(x.buffer.params.scale) * np.float32(scale)
    sums = np.rint(bias.array.astype(np.float64) / float(sum_scale))
    if not 0 < sum_scale / np.float32(result.scale) < 1 or np.abs(sums).max() >= 2**30:
        return None
    filters = BufferView.constant(centred + (1 - low), DataType.UINT8, PerTensorParams(scale, 1 - low))
    return filters, BufferView.constant(sums, DataType.INT32, PerTensorParams(float(sum_scale), 0))
