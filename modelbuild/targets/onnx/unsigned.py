"""The int8 weights of a quantized source, as the same numbers in uint8.

On an x86 CPU without VNNI, onnxruntime adds up products of uint8 and int8 in 16 bits, which saturate.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from modelbuild.graph import Builder, Graph, Node, Value

_SHIFT = 128


def use_unsigned_weights(graph: Graph) -> None:
    """Leaves an ONNX source as it is, which has the speed and the faults that it had in onnxruntime before."""
    if graph.metadata.frontend == "onnx":
        return
    unsigned = cache(_unsigned)  # so that shared weights stay shared
    for node in filter(_may_saturate, graph):
        node.replace_input_with(1, unsigned(node.operands[1]))


def _may_saturate(node: Node) -> bool:
    if node.op_type not in ("Conv", "Gemm", "MatMul") or not node.operands[0].made_by("FakeQuantize"):
        return False
    weight = node.operands[1]
    is_depthwise = node.op_type == "Conv" and weight.dims[:2] == (node.attrs["group"], 1)  # whose kernel is exact
    return not is_depthwise and weight.quant_params is not None and weight.quant_params.zero_point.dtype == np.int8


def _unsigned(weight: Value) -> Value:
    assert weight.quant_params
    zero_point = np.asarray(weight.quant_params.zero_point.astype(np.int16) + _SHIFT, np.uint8)
    return Builder.constant(weight.array, quant_params=replace(weight.quant_params, zero_point=zero_point))
