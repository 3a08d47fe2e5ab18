"""fp16: weights are stored in 16 bits and widened as the model loads.

The arithmetic stays float32. onnxruntime's CPU kernels would compute in float32 anyway, so a check could not see the
overflow that float16 activations meet on a GPU.
"""

import numpy as np

from modelbuild.graph import Builder, Graph, Value

_WEIGHTED = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul", "Gather", "LSTM", "GRU"})
_HALF = np.finfo(np.float16)


def store_weights_as_fp16(graph: Graph) -> None:
    g = Builder(graph)
    widened: dict[Value, Value] = {}
    for node in [node for node in graph if node.op_type in _WEIGHTED]:
        for index, operand in enumerate(node.operands):
            if operand not in widened and _fits_fp16(operand):
                stored = Value(operand.dims, _HALF.dtype)
                stored.content = operand.array.astype(_HALF.dtype)
                g.sources = node.sources
                cast = g.restore("Cast", [stored], {"to": "float32"})
                graph.move_before(node, cast)
                widened[operand] = cast.result
            node.replace_input_with(index, widened.get(operand, operand))


def _fits_fp16(value: Value) -> bool:
    # Biases stay exact at little cost, and so does a weight that 16 bits would overflow or flush.
    if not (value.is_constant and value.is_float) or value.rank < 2 or value.quant_params:
        return False
    return bool(_HALF.smallest_normal <= max(value.array.max(), -value.array.min()) <= _HALF.max)
