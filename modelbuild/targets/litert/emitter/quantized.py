"""Which nodes of a QDQ graph run on integers, and their weights as the kernels need them.

A node that has no right quantized form runs in float, between a DEQUANTIZE and a QUANTIZE. Any placement of
FakeQuantize nodes therefore gives the graph's numbers, whether the quantizer made it or the source model.
"""

from typing import Any

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.formats.tflite.model import Quantization
from modelbuild.graph import Graph, Node, Value
from modelbuild.lowering.per_tensor import PerTensorParams
from modelbuild.lowering.quantization_config import REARRANGING, SELECTING
from modelbuild.targets.litert.emitter.subgraph import SubgraphBuilder, TensorDef, emits, params_of
from modelbuild.targets.litert.quantization import ARITHMETIC, CLAMPS, FIXED_PARAMS, LAYERS, MAX_MULTIPLIER

_LARGEST_BIAS = 2**30
_LEAST_MULTIPLIER = 2.0**-32
# The ratios of an input's scale to the output's that XNNPACK takes. For Mul, that of the product of the inputs' scales.
_RATIOS = {"Add": (2**-10, 2**8), "Sub": (2**-10, 2**8), "Mul": (2**-16, 2**8), "LeakyRelu": (2**-8, 2**7)}


def quantized_type(graph: Graph) -> str:
    """Chooses INT8, unless more weights suit the older UINT8 kernels, which take a zero point but only one scale."""
    weights = [node.operands[1] for node in graph if node.op_type in LAYERS and node.operands[1].quant_params]
    return max(("INT8", "UINT8"), key=lambda kind: sum(each.size for each in weights if _fits(each, kind)))


@emits("FakeQuantize")
def fake_quantize(net: SubgraphBuilder, x: Value, **attrs: Any) -> TensorDef:
    return net.converted(net.tensors[x], PerTensorParams(**attrs))


def result_params(net: SubgraphBuilder, node: Node) -> PerTensorParams | None:
    """Returns the parameters of a node's results if it can run quantized, and None if it must run in float."""
    op = node.op_type
    if not node.result.is_float or not node.operands[0].is_float:
        return None
    given = [params_of(v) if v.is_constant else net.tensors[v].params for v in node.operands if v.is_float]
    first, wanted = given[0], _next_params(node.result)
    if op == "Concat":
        return (wanted if any(given) else None) or (first if len(set(given)) == 1 else None)
    if first is None or (node.operands[0].is_constant and op not in (*ARITHMETIC, "Gather")):
        return None
    if _only_selects(node):
        return first
    if op in CLAMPS:
        is_exact = wanted == first or (op == "Relu" and first.zero_point == 0)
        return first if is_exact and first.clamps_like(node) else None
    return wanted if wanted and _rescales(net, node, given, wanted) else None


def _only_selects(node: Node) -> bool:
    """Tells whether each result is an element of the first operand or 0, so that quantizing before it is the same."""
    is_nearest = node.op_type == "Resize" and node.attrs["mode"] == "nearest"
    return is_nearest or (node.op_type in REARRANGING | SELECTING and not node.attrs.get("value"))


def _next_params(value: Value) -> PerTensorParams | None:
    """Returns the parameters that a result is quantized with next, if nothing but clamps and moves come first."""
    while (consumer := value.sole_consumer) is not None and len(consumer.results) == 1:
        if consumer.op_type == "FakeQuantize":
            return PerTensorParams(**consumer.attrs)
        if consumer.op_type not in (*CLAMPS, "Concat") and not _only_selects(consumer):
            break
        value = consumer.result
    return None


def _rescales(net: SubgraphBuilder, node: Node, given: list[PerTensorParams | None], result: PerTensorParams) -> bool:
    """Tells whether the node has a kernel that rightly takes operands with these parameters to the result's."""
    op, scales = node.op_type, [params.scale for params in given if params]
    if op in LAYERS:
        return _suits_layer(net, node, scales[0], result)
    if op in _RATIOS:
        low, high = _RATIOS[op]
        inputs = [np.prod(scales)] if op == "Mul" else scales
        return len(scales) == len(given) and all(low <= scale / result.scale < high for scale in inputs)
    if op in FIXED_PARAMS:
        return result == PerTensorParams.of(*FIXED_PARAMS[op])
    return op == "ReduceMean" or (op == "Resize" and given[0] == result)


def _suits_layer(net: SubgraphBuilder, node: Node, input_scale: float, result: PerTensorParams) -> bool:
    _, weight, bias = node.operands
    params = weight.quant_params
    if params is None or not bias.is_constant or not _fits(weight, net.quantized_type):
        return False
    if params.scale.size > 1 and params.axis != (1 if node.op_type == "ConvTranspose" else 0):
        return False
    sum_scale = _sum_scale(input_scale, weight)
    multipliers = sum_scale / result.scale
    in_range = multipliers.min() >= _LEAST_MULTIPLIER and multipliers.max() < MAX_MULTIPLIER
    return bool(in_range and (np.abs(bias.array / sum_scale) < _LARGEST_BIAS).all())


def _fits(weight: Value, kind: str) -> bool:
    """Tells whether the kernels of a type take these weights. In INT8 they are symmetric, and never -128."""
    if kind == "UINT8":
        return params_of(weight) is not None
    return int(np.abs(_centred(weight)).max()) <= 127


def _centred(weight: Value) -> Array:
    """Returns quantized weights less their zero point."""
    assert weight.quant_params is not None
    params = weight.quant_params
    shape = [-1 if axis == params.axis else 1 for axis in range(weight.rank)]
    return np.asarray(np.rint(weight.array / params.scale.reshape(shape)))


def _sum_scale(input_scale: float, weight: Value) -> Array:
    assert weight.quant_params is not None
    return np.float32(input_scale) * weight.quant_params.scale.ravel()


def layer_weights(net: SubgraphBuilder, x: Value, weight: Value, bias: Value) -> tuple[TensorDef, TensorDef]:
    """Returns a quantized layer's weight and bias. The kernels ignore any other scale of the bias than this one."""
    x_params, params = net.tensors[x].params, weight.quant_params
    assert x_params is not None
    assert params is not None
    sum_scale = _sum_scale(x_params.scale, weight)
    zero_points = np.zeros(sum_scale.shape, np.int64)
    sums = net.constant(
        np.rint(bias.array / sum_scale.astype(np.float64)), np.int32, Quantization(sum_scale, zero_points)
    )
    if net.quantized_type == "UINT8" and (per_tensor := params_of(weight)):
        return net.quantized_constant(weight.array, per_tensor), sums
    return net.constant(
        _centred(weight), np.int8, Quantization(params.scale.ravel(), zero_points, params.axis or 0)
    ), sums
