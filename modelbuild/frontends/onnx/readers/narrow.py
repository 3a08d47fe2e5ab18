"""onnxruntime's operators for narrow weights and float activations. Each becomes its float form, on encoded weights."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import require, require_choice
from modelbuild.frontends.onnx.readers.quantized import dequantize
from modelbuild.frontends.onnx.readers.table import ORT, reads
from modelbuild.frontends.onnx.tensors import NARROW
from modelbuild.graph import Builder, Encoding, Value, check_folded_size, decompositions
from modelbuild.graph.dynamic_range import unquantized
from modelbuild.graph.shapes import normal_axis, shown, with_size

_IN_8_BITS = 4  # the `accuracy_level` at which MatMulNBits quantizes its input


def _floats(g: Builder, stored: Value, scale: Value, zero_point: Value | None, *, dynamic: bool = False) -> Value:
    """Dequantizes a tensor whose parameters broadcast against it."""
    floats = g.Cast(stored, to=np.float32)
    floats = g.Mul(floats if zero_point is None else g.Sub(floats, g.Cast(zero_point, to=np.float32)), scale)
    return g.constant(floats.array, encoding=replace(floats.encoding, dynamic=dynamic)) if floats.encoding else floats


def _input_and_weights(
    g: Builder, x: Value, x_scale: Value, x_zero: Value | None, weight: Value, scale: Value, zero_point: Value | None
) -> tuple[Value, Value]:
    """Returns both operands of a product as floats."""
    floats = unquantized(x, x_scale, x_zero) if weight.is_constant else None
    weight = _floats(g, weight, scale, zero_point, dynamic=floats is not None)
    return floats or (dequantize if x_scale.size == 1 else _floats)(g, x, x_scale, x_zero), weight


def _biased(g: Builder, product: Value, bias: Value | None) -> Value:
    return product if bias is None else g.Add(product, bias)


@reads(f"{ORT}DynamicQuantizeMatMul")
def dynamic_matmul(
    g: Builder, x: Value, weight: Value, scale: Value, zero_point: Value | None = None, bias: Value | None = None
) -> Value:
    require(weight.is_constant, "the second input is computed, expected constant weights")
    return _biased(g, decompositions.matmul(g, x, _floats(g, weight, scale, zero_point, dynamic=True)), bias)


@reads(f"{ORT}MatMulIntegerToFloat")
def integer_matmul_to_float(
    g: Builder,
    x: Value,
    weight: Value,
    x_scale: Value,
    scale: Value,
    x_zero: Value | None = None,
    zero_point: Value | None = None,
    bias: Value | None = None,
) -> Value:
    # onnxruntime's own fusion may swap the two scales, which its kernel allows for.
    if x_scale.dims[-1:] > (1,) or (x_scale.size == scale.size == 1 and not scale.is_constant):
        x_scale, scale = scale, x_scale
    floats = _input_and_weights(g, x, x_scale, x_zero, weight, scale, zero_point)
    return _biased(g, decompositions.matmul(g, *floats), bias)


@reads(f"{ORT}QAttention")
def attention(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value,
    x_scale: Value,
    scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    zero_point: Value | None = None,
    past: Value | None = None,
    **attributes: Any,
) -> Sequence[Any]:
    floats = _input_and_weights(g, x, x_scale, x_zero, weight, scale, zero_point)
    return reads.read(g, f"{ORT}Attention", [*floats, bias, mask, past], attributes)


@reads(f"{ORT}QEmbedLayerNormalization")
def embed_layer_normalization(g: Builder, *operands: Any, epsilon: float = 1e-12) -> Sequence[Any]:
    """Reads BERT's embeddings, of which three tables, gamma and beta are quantized."""
    require(len(operands) == 18, f"the node has {len(operands)} inputs, expected 18")
    ids, stored, mask, scales, zero_points = operands[:2], operands[2:7], operands[7], operands[8:13], operands[13:]
    floats = [each and _floats(g, each, *params) for each, *params in zip(stored, scales, zero_points, strict=True)]
    return reads.read(g, f"{ORT}EmbedLayerNormalization", [*ids, *floats, mask], {"epsilon": epsilon})[:2]


@reads(f"{ORT}DynamicQuantizeLSTM")
def dynamic_lstm(
    g: Builder, x: Value, weight: Value, recurrence: Value, *others: Any, **attributes: Any
) -> Sequence[Any]:
    """Reads an LSTM whose weights are quantized and transposed, with parameters for each direction or each row."""
    require(len(others) == 9, f"the node has {len(others) + 3} inputs, expected 12")

    def floats(stored: Value, *parameters: Value) -> Value:
        scale, zero_point = (
            g.Reshape(each, shape=(stored.dims[0], 1, each.size // stored.dims[0])) for each in parameters
        )
        return g.Transpose(_floats(g, stored, scale, zero_point, dynamic=True), perm=(0, 2, 1))

    return reads.read(
        g, "LSTM", [x, floats(weight, *others[5:7]), floats(recurrence, *others[7:]), *others[:5]], attributes
    )


@reads(f"{ORT}MatMulNBits")
def matmul_n_bits(
    g: Builder,
    x: Value,
    packed: Value,
    scale: Value,
    zero_point: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    require_choice("bits", bits, (2, 4, 8))
    count = -(-K // block_size)
    expected = (N, count, block_size * bits // 8)
    fits = packed.element == np.uint8 and packed.size == np.prod(expected)
    require(fits, f"the weights are {packed.element}{shown(packed.dims)}, expected uint8{shown(expected)}")
    stored, scales = _unpacked(packed.array.reshape(N, -1), bits, K), scale.array.reshape(N, count)
    if zero_point is None:
        origins = np.full(scales.shape, 1 << bits - 1, np.uint8)
    else:
        rows = zero_point.array.reshape(N, -1)
        origins = rows if zero_point.is_float else _unpacked(rows, bits, count)
    owners = np.arange(K) // block_size if groups is None else groups.array.ravel()[:K]
    is_plain = np.array_equal(owners, np.arange(K) // block_size) and np.isin(origins, range(1 << bits)).all()
    if is_plain:
        element, dynamic = "uint8" if bits == 8 else "uint4", accuracy_level == _IN_8_BITS
        weight = g.decoded(
            stored, Encoding.of(element, (N, K), scales, origins, blocks=(1, block_size), dynamic=dynamic)
        )
    else:
        require(accuracy_level != _IN_8_BITS, "accuracy_level=4 needs blocks in order, with whole zero points")
        weight = g.constant((stored.astype(np.float32) - origins[:, owners]) * scales[:, owners])
    return _biased(g, decompositions.dense(g, x, weight), bias)


@reads(f"{ORT}GatherBlockQuantized")
def gather_blocks(
    g: Builder,
    table: Value,
    indices: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    opset: int,
) -> Any:
    """Looks up rows of a table of 4-bit types, or of uint8 in which each byte holds values of `bits`."""
    require_choice("bits", bits, (2, 4, 8))
    stored, element = table.array, table.notes.get(NARROW)
    origins = np.zeros(()) if zero_point is None else zero_point.array
    if element is None:
        require(table.element == np.uint8, f"the table is {table.element}, expected uint8, int4 or uint4")
        stored, element = _unpacked(stored, bits, table.dims[-1] * 8 // bits), "uint8" if bits == 8 else "uint4"
        origins = np.array(1 << bits - 1) if zero_point is None else _unpacked(origins, bits, scale.dims[-1])
    blocks = with_size((1,) * table.rank, normal_axis(quantize_axis, table.rank), block_size)
    floats = g.decoded(stored, Encoding.of(element, stored.shape, scale.array, origins, blocks=blocks))
    return reads.read(g, "Gather", [floats, indices], {"axis": gather_axis, "opset": opset})


def _unpacked(packed: Array, bits: int, length: int) -> Array:
    """Returns the first `length` values along the last axis. Each byte holds its earliest in the lowest bits."""
    check_folded_size((*packed.shape[:-1], length), np.dtype(np.float32))
    values = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return np.asarray(values.reshape(*packed.shape[:-1], -1)[..., :length])
