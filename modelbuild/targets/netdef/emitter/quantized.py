"""The uint8 side of a net: what the quantizer is told, and which nodes of its graph then run on integers.

A node that has no uint8 form here runs in float, between a Dequantize and a Quantize, so any placement of
FakeQuantize nodes gives the graph's numbers.
"""

from collections.abc import Sequence

import numpy as np

from modelbuild.formats.mace.format import DataType, Eltwise
from modelbuild.graph import Node, Value
from modelbuild.lowering.quantization_config import AVERAGING, REARRANGING, SELECTING, QuantizationConfig, WeightType
from modelbuild.targets.netdef.emitter import movement, reductions, spatial
from modelbuild.targets.netdef.emitter.net import NetBuilder
from modelbuild.targets.netdef.emitter.table import emits
from modelbuild.targets.netdef.emitter.tensors import BufferParams, BufferView

_LAYERS = {"Conv": spatial.conv, "Gemm": reductions.dense}
_SUMS = {"Add": Eltwise.SUM, "Sub": Eltwise.SUB}
_CLAMPS = frozenset({"Relu", "Clip"})
_KEEPS_GRID = (REARRANGING - {"Tile"}) | SELECTING | AVERAGING | _CLAMPS

OPERATORS = frozenset({*_LAYERS, *_SUMS, *_KEEPS_GRID, "Concat", "FakeQuantize"})  # those that can run in uint8


def _has_kernel(node: Node) -> bool:
    if node.op_type in _SUMS:
        a, b = node.operands
        return a.dims == b.dims and not a.is_constant and not b.is_constant
    if node.op_type in AVERAGING and node.result.dims[2:] == (1, 1):
        return False  # the kernel keeps its input's grid, which is far too coarse for a global average
    return node.op_type in OPERATORS


# Softmax and Sigmoid have uint8 kernels too, but those truncate to steps of 1/255, and float is nearly as quick.
QUANTIZATION = QuantizationConfig(
    has_kernel=_has_kernel,
    per_tensor=WeightType(low=1),  # the fast integer product is wrong for code 0
    max_multiplier=1,
    keeps_params=_KEEPS_GRID,
    saturates=frozenset({*_LAYERS, *_SUMS}),
)


@emits("FakeQuantize")
def fake_quantize(net: NetBuilder, x: BufferView, *, scale: float, zero_point: int) -> BufferView:
    return net.quantized(x, BufferParams(scale, zero_point))


def on_own_grid(net: NetBuilder, node: Node, operands: Sequence[BufferView]) -> BufferView | None:
    """The node as a uint8 operator that rescales its result, if it can be one."""
    codes = _next_grid(node.result)
    if not codes or not all(x.is_uint8 or x.is_constant for x in operands):
        return None
    if node.op_type in _LAYERS:
        parameters = _coded_parameters(operands[0], codes, *node.operands[1:])
        layer: BufferView | None = parameters and _LAYERS[node.op_type](
            net, operands[0], *parameters, codes, **node.attrs
        )
        return layer
    if node.op_type == "Concat":
        return movement.concat(
            net, *(_coded(x, codes) if x.is_constant else x for x in operands), codes=codes, **node.attrs
        )
    if node.op_type in _SUMS and _has_kernel(node) and operands[0].buffer is not operands[1].buffer:
        pair = [x.reshaped(*operands[0].buffer.dims) for x in operands]
        return net.add("Eltwise", pair, pair[0].dims, codes=codes, type=_SUMS[node.op_type])
    return None


def keeps_codes(node: Node, x: BufferView) -> bool:
    """Whether the node may take `x` as it is. Emitters run in uint8 when they are given it and have such a kernel."""
    exact = node.op_type in REARRANGING | SELECTING | {"FakeQuantize", "Relu"} and not node.attrs.get("value")
    return exact or (node.op_type in _KEEPS_GRID and _next_grid(node.result) == x.buffer.scale)


def _next_grid(value: Value) -> BufferParams | None:
    """The grid that a result is put on next, if nothing but a clamp comes first."""
    reader = value.sole_consumer
    if reader and reader.op_type in _CLAMPS:
        return _next_grid(reader.result)
    if reader and reader.op_type == "FakeQuantize":
        return BufferParams(reader.attrs["scale"], reader.attrs["zero_point"])
    return None


def _coded(constant: BufferView, scale: BufferParams) -> BufferView:
    codes = np.rint(constant.array.astype(np.float64) / scale.step) + scale.zero_point
    return BufferView.constant(np.clip(codes, 0, 255), DataType.UINT8, scale)


def _coded_parameters(
    x: BufferView, result: BufferParams, weight: Value, bias: Value
) -> tuple[BufferView, BufferView] | None:
    """A layer's weight and bias as integers, if MACE's kernels compute rightly with them."""
    if weight.quant_params is None or x.buffer.scale is None:
        return None
    steps, zero_points = np.unique(weight.quant_params.scale), np.unique(weight.quant_params.zero_point)
    if len(steps) > 1 or len(zero_points) > 1:
        return None
    step, centred = float(steps[0]), weight.quant_params.quantize(weight.array).astype(np.int32) - int(zero_points[0])
    low, high = min(int(centred.min()), 0), max(int(centred.max()), 0)
    if high - low == 255:  # a source model's own grid may use all 256 codes; one must go
        step = float(np.float32(step * 255 / 253))
        centred = np.rint(weight.array.astype(np.float64) / step).astype(np.int32)
        low = min(int(centred.min()), 0)
    sum_step = np.float32(x.buffer.scale.step) * np.float32(step)
    sums = np.rint(bias.array.astype(np.float64) / float(sum_step))
    if not 0 < sum_step / np.float32(result.step) < 1 or np.abs(sums).max() >= 2**30:
        return None
    coded = BufferView.constant(centred + (1 - low), DataType.UINT8, BufferParams(step, 1 - low))
    return coded, BufferView.constant(sums, DataType.INT32, BufferParams(float(sum_step), 0))
