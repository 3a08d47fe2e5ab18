"""Quantized operators.

A QuantizeLinear and a DequantizeLinear with the same 8-bit parameters become one FakeQuantize. An operator on
quantized values becomes its float form between such pairs, which is how QDQ models are written.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from modelbuild.base.errors import require, require_choice
from modelbuild.formats.onnx.messages import TensorProto
from modelbuild.frontends.onnx.readers.table import ORT, number, reads
from modelbuild.frontends.onnx.tensors import NARROW, type_name
from modelbuild.graph import Builder, Encoding, QuantParams, Value, core_type, decompositions
from modelbuild.graph.intervals import of_type
from modelbuild.graph.shapes import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, fixed_size, normal_axis, with_size
from modelbuild.lowering.per_tensor import PerTensorParams

_MADE_FROM = "made from"  # in the `notes` of a quantized value: its floats, and the parameters used
_KEEP_PARAMS = ("Reshape", "Transpose", "Slice", "Split", "Gather", "Tile", "MaxPool", "DepthToSpace", "SpaceToDepth")
_BELOW_8_BITS = {"int4": (-8, 7), "uint4": (0, 15), "int2": (-2, 1), "uint2": (0, 3)}  # held in int8


def _tensor_params(scale: Value, zero_point: Value) -> PerTensorParams | None:
    """Returns one scale and zero point for a whole 8-bit tensor, with int8 moved to uint8."""
    is_plain = all(part.is_constant and part.size == 1 for part in (scale, zero_point))
    if not is_plain or zero_point.element not in (np.uint8, np.int8) or not 0 < number(scale) < np.inf:
        return None
    return PerTensorParams(number(scale), number(zero_point) + 128 * (zero_point.element == np.int8))


def _spread(g: Builder, parameter: Value, x: Value, axis: int, block_size: int) -> Value:
    """Returns a scale or a zero point as floats that broadcast against `x`."""
    parameter = g.Cast(parameter, to=np.float32)
    if parameter.size == 1:
        return g.Reshape(parameter, shape=())
    axis = normal_axis(axis, x.rank)
    if block_size:
        return g.Gather(parameter, np.arange(fixed_size(x.dims, axis)) // block_size, axis=axis)
    return g.Reshape(parameter, shape=with_size((1,) * x.rank, axis, parameter.size))


@reads("QuantizeLinear", f"{ORT}QuantizeLinear")
def quantize(
    g: Builder,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    """Quantizes floats. `saturate` concerns only 8-bit floats, which are refused."""
    require_choice("precision", precision, (0, TensorProto.FLOAT))
    if zero_point is None:
        element = type_name(output_dtype or TensorProto.UINT8)
        zero_point = g.constant(0, np.int8 if element in _BELOW_8_BITS else core_type(element))
    else:
        element = zero_point.notes.get(NARROW, zero_point.element.name)
    require("int" in element, f"the type {element} is not supported")
    x, (low, high) = g.Cast(x, to=np.float32), _BELOW_8_BITS.get(element) or of_type(zero_point.element)
    params = None if x.is_constant or element in _BELOW_8_BITS else _tensor_params(scale, zero_point)
    floats = x if params is None else g.FakeQuantize(x, **params._asdict())
    step, origin = (_spread(g, part, x, axis, block_size) for part in (scale, zero_point))
    quantized = g.Clip(g.Add(g.Round(g.Div(floats, step)), origin), low=low, high=high)
    quantized = g.Cast(quantized, to=zero_point.element)
    if element in _BELOW_8_BITS:
        quantized.notes[NARROW] = element
    if params is not None:
        quantized.notes[_MADE_FROM] = (floats, params)
    return quantized


@reads("DequantizeLinear", f"{ORT}DequantizeLinear")
def dequantize(
    g: Builder,
    quantized: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    """Dequantizes to float32, which stands for every `output_dtype`."""
    zero_point = g.constant(0, quantized.element) if zero_point is None else zero_point
    params = _tensor_params(scale, zero_point)
    if params is not None and (floats := _float_origin(g, quantized, params)) is not None:
        return floats
    encoding = _encoding(quantized, scale, zero_point, axis, block_size)
    if not block_size and (quant_params := _weight_params(quantized, scale, zero_point, axis)):
        return g.constant(quant_params.dequantize(quantized.array), quant_params=quant_params, encoding=encoding)
    if encoding:
        return g.decoded(quantized.array, encoding)
    step, origin = (_spread(g, part, quantized, axis, block_size) for part in (scale, zero_point))
    floats = g.Mul(g.Sub(g.Cast(quantized, to=np.float32), origin), step)
    return floats if params is None or floats.is_constant else g.FakeQuantize(floats, **params._asdict())


def _float_origin(g: Builder, quantized: Value, params: PerTensorParams) -> Value | None:
    """Returns the floats that were quantized with these parameters, through any operators that only moved them."""
    floats, made_with = quantized.notes.get(_MADE_FROM, (None, None))
    if made_with == params:
        return floats  # type: ignore[no-any-return]
    node = quantized.made_by(*_KEEP_PARAMS)
    if node is None or (floats := _float_origin(g, node.operands[0], params)) is None:
        return None
    moved = g.repeat(node, floats, *node.operands[1:])[list(node.results).index(quantized)]
    quantized.notes[_MADE_FROM] = (g.FakeQuantize(moved, **params._asdict()), params)
    return _float_origin(g, quantized, params)


def _weight_params(quantized: Value, scale: Value, zero_point: Value, axis: int) -> QuantParams | None:
    is_known = all(part.is_constant for part in (quantized, scale, zero_point))
    if not is_known or quantized.element not in (np.uint8, np.int8) or not (scale.array > 0).all():
        return None
    dims = () if scale.size == 1 else (quantized.dims[normal_axis(axis, quantized.rank)],)
    origins = np.broadcast_to(zero_point.array.squeeze(), dims).astype(quantized.element)
    return QuantParams(scale.array.reshape(dims), origins, normal_axis(axis, quantized.rank) if dims else None)


def _encoding(quantized: Value, scale: Value, zero_point: Value, axis: int, block_size: int) -> Encoding | None:
    """Describes weights that have blocks or fewer than 8 bits, which quantization parameters cannot."""
    narrow = quantized.notes.get(NARROW)
    is_known = all(part.is_constant for part in (quantized, scale, zero_point))
    if not is_known or quantized.element not in (np.uint8, np.int8) or not quantized.rank or not (narrow or block_size):
        return None
    axis, ones = normal_axis(axis, quantized.rank) if scale.size > 1 else 0, (1,) * quantized.rank
    dims = scale.dims if block_size else with_size(ones, axis, scale.size)
    origins = zero_point.array.reshape(dims if zero_point.size > 1 else ())
    element, blocks = (
        narrow.replace("2", "4") if narrow else quantized.element.name,
        with_size(ones, axis, block_size or 1),
    )
    return Encoding.of(element, quantized.dims, scale.array.reshape(dims), origins, blocks=blocks)


def _float_bias(g: Builder, bias: Value | None, x_scale: Value, weight_scale: Value) -> Value | None:
    return None if bias is None else dequantize(g, bias, g.Mul(x_scale, weight_scale), axis=-1)


def _in_float(g: Builder, op: str, operands: Sequence[Value | None], attributes: dict[str, Any]) -> Value:
    result: Value = reads.read(g, op, operands, {"opset": 13} | attributes)[0]
    return result


@reads("QLinearConv")
def conv(g: Builder, *operands: Value, **attributes: Any) -> Value:
    x, weight, y, bias = operands[:3], operands[3:6], operands[6:8], operands[8] if operands[8:] else None
    floats = [dequantize(g, *x), dequantize(g, *weight, axis=0), _float_bias(g, bias, x[1], weight[1])]
    return quantize(g, _in_float(g, "Conv", floats, attributes), *y)


@reads("QLinearMatMul")
def matmul(g: Builder, *operands: Value) -> Value:
    a, b = dequantize(g, *operands[:3], axis=-2), dequantize(g, *operands[3:6], axis=-1)
    return quantize(g, decompositions.matmul(g, a, b), *operands[6:])


@reads(f"{ORT}QGemm")
def gemm(g: Builder, *operands: Value, alpha: float = 1.0, transA: int = 0, transB: int = 0) -> Value:
    a, b, bias, y = operands[:3], operands[3:6], operands[6] if operands[6:] else None, operands[7:]
    floats = [dequantize(g, *a), dequantize(g, *b, axis=int(not transB)), _float_bias(g, bias, a[1], b[1])]
    product = _in_float(g, "Gemm", floats, {"alpha": alpha, "beta": alpha, "transA": transA, "transB": transB})
    return quantize(g, product, *y) if y else product


@reads(f"{ORT}QLinearAdd", f"{ORT}QLinearMul")
def binary(g: Builder, *operands: Value, op: str) -> Value:
    floats = [dequantize(g, *operands[:3]), dequantize(g, *operands[3:6])]
    return _like(g, _in_float(g, op.removeprefix(f"{ORT}QLinear"), floats, {}), operands[0], *operands[6:])


@reads(*(f"{ORT}QLinear{op}" for op in ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")))
def unary(g: Builder, *operands: Value, channels_last: int = 0, op: str, opset: int, **attributes: Any) -> Value:
    """Applies the operator to floats. QLinearSoftmax's own attribute `opset` takes the place of the model's."""
    x = dequantize(g, *operands[:3])
    x = g.Transpose(x, perm=TO_CHANNELS_FIRST) if channels_last else x
    y = _in_float(g, op.removeprefix(f"{ORT}QLinear"), [x], attributes | {"opset": opset})
    return _like(g, g.Transpose(y, perm=TO_CHANNELS_LAST) if channels_last else y, operands[0], *operands[3:])


@reads(f"{ORT}QLinearConcat")
def concat(g: Builder, scale: Value, zero_point: Value, *operands: Value, axis: int) -> Value:
    parts = [dequantize(g, *operands[start : start + 3]) for start in range(0, len(operands), 3)]
    return quantize(g, g.Concat(*parts, axis=axis), scale, zero_point)


@reads(f"{ORT}QLinearWhere")
def where(g: Builder, condition: Value, *operands: Value) -> Value:
    return quantize(g, g.Where(condition, dequantize(g, *operands[:3]), dequantize(g, *operands[3:6])), *operands[6:])


def _like(g: Builder, floats: Value, quantized: Value, scale: Value, zero_point: Value | None = None) -> Value:
    """Quantizes floats to the type of another quantized tensor."""
    return quantize(g, floats, scale, g.constant(0, quantized.element) if zero_point is None else zero_point)


@reads("MatMulInteger")
def integer_matmul(g: Builder, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    product = decompositions.matmul(g, _centred(g, a, a_zero, -2), _centred(g, b, b_zero, -1))
    return g.Cast(product, to=np.int32)


@reads("ConvInteger")
def integer_conv(
    g: Builder,
    x: Value,
    weight: Value,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    **attributes: Any,
) -> Value:
    floats = [_centred(g, x, x_zero, 1), _centred(g, weight, weight_zero, 0)]
    return g.Cast(g.Round(_in_float(g, "Conv", floats, attributes)), to=np.int32)


def _centred(g: Builder, quantized: Value, zero_point: Value | None, axis: int) -> Value:
    floats = g.Cast(quantized, to=np.float32)
    return floats if zero_point is None else g.Sub(floats, _spread(g, zero_point, quantized, axis, 0))
