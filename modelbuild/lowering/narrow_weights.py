"""The precisions that narrow only the weights: fp16 and int8-weights.

Each weight is rounded and given its encoding here. A target then stores it like one that came narrow in the source.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.formats.equal_arrays import EqualArrays
from modelbuild.graph import Builder, Encoding, Graph, Node, Value
from modelbuild.spec.precision import FP16, INT8_WEIGHTS, Precision

_HALF = np.finfo(np.float16)
_LARGEST_INT8 = 127
_FEWEST_WEIGHTS = 1024  # smaller tensors save little, and tend to be the most sensitive
_FEWEST_PER_SCALE = 4
_LEAST_SCALE = 2.0**-100
_CHANNEL_AXES = {  # by the position of each weight
    "Conv": {1: 0},
    "Gemm": {1: 0},
    "MatMul": {0: -2, 1: -1},
    "LSTM": {1: 1, 2: 1},
    "GRU": {1: 1, 2: 1},
    "LSTMCell": {3: 0},
    "GRUCell": {2: 0},
}


def narrow_weights(graph: Graph, precision: Precision, *, shares_transposes: bool = False) -> None:
    """Rounds the weights of a legalized graph, if the precision is one that does. Narrower ones stay as they are.

    A target that `shares_transposes` stores a matrix and its transpose once, so those are rounded alike.
    """
    made: dict[tuple[Value, int], Value] = {}
    transposes: EqualArrays[Value] = EqualArrays()

    def narrowed(weight: Value, axis: int) -> Value:
        if twin := transposes.get(weight.array):
            return Builder().Transpose(twin, perm=(1, 0))
        rounded = _in_float16(weight) if precision == FP16 else _in_int8(weight, axis)
        return transposes.add(weight.array.T, rounded) if shares_transposes and weight.rank == 2 else rounded

    for node in graph if precision in (FP16, INT8_WEIGHTS) else ():
        for position, axis in weights_of(node):
            key = node.operands[position], axis
            if key not in made:
                made[key] = narrowed(*key)
            node.replace_input_with(position, made[key])


def weights_of(node: Node) -> Iterator[tuple[int, int]]:
    """Yields the position of each operand that is a weight or a table, and its axis of output channels or of rows."""
    for position, axis in _channel_axes(node).items():
        operand = node.operands[position]
        if operand.is_constant and operand.is_float and operand.rank > 1:
            yield position, axis % operand.rank


def encoding_of(value: Value) -> Encoding | None:
    """Returns how a constant can be stored narrow, be it from a quantized model or from one with float activations."""
    params = value.quant_params
    if value.encoding or params is None or params.zero_point.itemsize > 1:
        return value.encoding
    return Encoding.of_params(params, value.dims)


def _in_int8(weight: Value, axis: int) -> Value:
    """Returns a weight in symmetric int8 with a scale for each index along `axis`, unless that would ruin it."""
    if (own := encoding_of(weight)) and own.bits <= 8:
        return Builder.constant(weight.array, quant_params=weight.quant_params, encoding=replace(own, dynamic=True))
    array, others = weight.array, tuple(other for other in range(weight.rank) if other != axis)
    if weight.size < max(_FEWEST_WEIGHTS, _FEWEST_PER_SCALE * weight.dims[axis]):
        return weight
    largest = np.maximum(array.max(others, keepdims=True), -array.min(others, keepdims=True))
    if not np.isfinite(largest).all() or _is_whole(array):  # masks, and positions that are held in floats
        return weight
    scale = np.where(largest, np.maximum(largest / _LARGEST_INT8, _LEAST_SCALE), 1)
    encoding = Encoding.of("int8", weight.dims, scale, dynamic=True)
    stored = encoding.encode(array)
    # Outliers, such as a mask added to a table of biases, would flush the rest to zero.
    return Builder.decoded(stored, encoding) if 2 * np.count_nonzero(stored) > np.count_nonzero(array) else weight


def _in_float16(weight: Value) -> Value:
    """Returns a weight in float16, unless that would overflow it or flush it to zero."""
    own, largest = encoding_of(weight), max(weight.array.max(), -weight.array.min())
    if (own and own.bits < 16) or not _HALF.smallest_normal <= largest <= _HALF.max:
        return weight
    return Builder.constant(weight.array.astype(np.float16))


def _is_whole(array: Array) -> bool:
    return all((row == np.rint(row)).all() for row in array)


def _channel_axes(node: Node) -> dict[int, int]:
    if node.op_type == "Gather":
        return {0: node.attrs["axis"]}
    if node.op_type == "ConvTranspose":
        return {1: int(node.attrs["group"] == 1)}
    return _CHANNEL_AXES.get(node.op_type, {})
