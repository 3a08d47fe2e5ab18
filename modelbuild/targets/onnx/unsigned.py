"""The int8 weights of a quantized source, as the same numbers in uint8 where they could saturate.

On an x86 CPU without VNNI, onnxruntime adds each two products of uint8 and int8 in 16 bits.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.formats.equal_arrays import EqualArrays
from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.lowering.legalization import lower_nodes
from modelbuild.lowering.narrow_weights import encoding_of, weights_of
from modelbuild.targets.onnx.products import ON_INTEGERS

_LARGEST_SAFE = 64  # two of them times 255 fit, as in a source that was quantized with `reduce_range`
_SHIFT = 128


def use_unsigned_weights(graph: Graph) -> None:
    """Leaves the weights that cannot saturate in int8, for which onnxruntime has faster kernels."""
    shifted: EqualArrays[Value] = EqualArrays()

    @cache  # so that a shared weight is read once, and stays shared
    def safe(weight: Value) -> Value:
        codes = _signed_codes(weight)
        if codes is None or (codes.min() >= -_LARGEST_SAFE and codes.max() <= _LARGEST_SAFE):
            return weight
        return shifted.add(codes, _unsigned(weight))

    def is_tied(node: Node) -> bool:
        codes = _signed_codes(node.operands[0]) if node.op_type == "Gather" else None
        return codes is not None and shifted.get(codes) is not None

    def tied_lookup(g: Builder, table: Value, indices: Value, **_: int) -> Value:
        if table.is_float:
            return g.again(safe(table), indices)
        rows = g.Cast(g.again(_moved(table.array), indices), to=np.int32)
        return g.Cast(g.Sub(rows, _SHIFT), to=np.int8)

    places = [(node, position) for node in filter(_multiplies_integers, graph) for position, _ in weights_of(node)]
    unsafe = [(node, at) for node, at in places if safe(node.operands[at]) is not node.operands[at]]
    for node, position in unsafe:
        node.replace_input_with(position, safe(node.operands[position]))
    if unsafe:  # else no embedding table need be read
        lower_nodes(graph, dict.fromkeys(filter(is_tied, graph), tied_lookup), runtime="ONNX")


def _multiplies_integers(node: Node) -> bool:
    if node.op_type == "LSTM":
        return node.came_from("DynamicQuantizeLSTM")
    if node.op_type not in ("Conv", "Gemm", "MatMul"):
        return False
    if node.op_type == "Conv" and node.operands[1].dims[:2] == (node.attrs["group"], 1):
        return False  # the depthwise kernel is exact
    return bool(node.operands[0].made_by("FakeQuantize")) or node.came_from(*ON_INTEGERS)


def _signed_codes(weight: Value) -> Array | None:
    """Returns the int8 numbers that a constant is stored as, if it is."""
    if encoding := encoding_of(weight):
        return encoding.encode(weight.array) if encoding.element == "int8" else None
    return weight.array if weight.is_constant and weight.element == np.int8 else None


def _unsigned(weight: Value) -> Value:
    params, encoding = weight.quant_params, weight.encoding
    return Builder.constant(
        weight.array,
        quant_params=params and replace(params, zero_point=_moved(params.zero_point)),
        encoding=encoding and replace(encoding, element="uint8", zero_point=_moved(encoding.zero_point)),
    )


def _moved(codes: Array) -> Array:
    return np.asarray(codes.astype(np.int16) + _SHIFT, np.uint8)
