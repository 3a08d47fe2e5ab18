"""The last pass over an Onnx graph: each large constant gives way to the form in which it is stored.

onnxruntime folds the operators that widen a constant as it loads the model, so a run pays nothing for them.
"""

from collections.abc import Sequence

import numpy as np

from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.graph.table import FLOAT, gives
from modelbuild.lowering.stored import Stored
from modelbuild.targets.onnx.products import Products
from modelbuild.targets.onnx.spec import Options


def store_weights(graph: Graph, options: Options, opset: int) -> None:
    """Rewrites a legalized graph in place. It then holds operators and types that only `serialized` takes."""
    stored = Stored(graph)
    products = Products(stored, options, opset)
    # onnxruntime spends a twentieth of a dense layer's time on adding a bias of zeros.
    drops_zeros = not (options.for_sentis or options.precision.needs_calibration)

    def operand(g: Builder, value: Value) -> Value:
        if encoding := stored.encoding(value):
            return stored.decoded(g, value, encoding)
        return stored.array(g, value.array) if stored.is_free(value) else value

    def rewritten(g: Builder, node: Node) -> Value | Sequence[Value] | None:
        if node.op_type == "Gemm" and (product := products.without_bias(g, node)):
            bias = node.operands[2]
            return product if bias.scalar == 0 else g.Add(product, operand(g, bias))
        if node.op_type == "Gemm" and node.operands[2].scalar == 0 and drops_zeros:
            operands = [operand(g, value) for value in node.operands[:2]]
            return g.insert("Gemm", operands, gives(node.result.dims, node.result.element)).result
        if node.op_type == "LSTM" and (results := products.lstm(g, node)):
            return results
        if node.op_type == "Gather" and options.precision.needs_calibration:
            return _tied_lookup(g, stored, *node.operands, **node.attrs)
        if node.op_type == "Gather" and (rows := stored.lookup(g, *node.operands, **node.attrs)):
            return rows
        return g.restore(node.op_type, [operand(g, value) for value in node.operands], node.attrs).results

    stored.rewrite(rewritten)


def _tied_lookup(g: Builder, stored: Stored, table: Value, indices: Value, *, axis: int) -> Value | None:
    """Gathers from a quantized layer's weights, in the one form that both the CPU and Qualcomm's HTP run narrow.

    That is uint8 between DequantizeLinear and QuantizeLinear, so int8 is shifted as the model loads.
    """
    if (encoding := stored.encoding(table)) is None or encoding.bits != 8 or encoding.axes not in ((), (axis,)):
        return None
    codes = stored.array(g, encoding.encode(table.array))
    if shift := 128 * (codes.element == np.int8):
        codes = g.Cast(g.Add(g.restore("Cast", [codes], {"to": "int32"}).result, shift), to=np.uint8)
    origin = int(encoding.zero_point.max()) + shift  # a layer has one zero point
    parameters = g.constant(1.0), g.constant(origin, np.uint8)
    steps = g.insert("DequantizeLinear", [codes, *parameters], gives(table.dims, FLOAT)).result
    rows = g.FakeQuantize(g.Gather(steps, indices, axis=axis), scale=1, zero_point=origin)
    return g.Mul(rows, g.Gather(encoding.scale, indices, axis=axis) if encoding.axes else encoding.scale.ravel())
