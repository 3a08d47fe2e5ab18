"""The products and tables that onnxruntime's `quantize_dynamic` writes out in integer operators."""

from dataclasses import replace

import numpy as np

from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.graph.dynamic_range import unquantized
from modelbuild.graph.patterns import Constant, Wildcard, op
from modelbuild.graph.rules import apply_rules, fuses
from modelbuild.graph.shapes import with_rank, with_size

_weight, _weight_scale = Constant("weight"), Constant("weight_scale")
_centred = op.Sub(op.Cast(Wildcard("quantized")).shared(), op.Cast(Wildcard("zero_point")).shared())
_input = _centred | op.Reshape(_centred).named("before")
_layer = op.MatMul(_input, _weight).named("layer") | op.Conv(_input, _weight, 0).named("layer")
_sums = _layer | op.Reshape(_layer)
_product = op.Cast(op.Cast(_sums | op.Round(_sums), to="int32"), to="float32")


def fuse_dynamic_range(graph: Graph) -> None:
    # In a model without such products, the FakeQuantize after a table gives a range that quantizing needs.
    if apply_rules(graph, [integer_product]):
        apply_rules(graph, [integer_table])


@fuses(op.Mul(_product, op.Mul(Wildcard("scale"), _weight_scale).shared()))
def integer_product(
    g: Builder,
    quantized: Value,
    scale: Value,
    zero_point: Value,
    weight: Value,
    weight_scale: Value,
    layer: Node,
    before: Node | None = None,
) -> Value | None:
    """Fuses DynamicQuantizeLinear, MatMulInteger or ConvInteger, and the product with both scales."""
    x, dims = unquantized(quantized, scale, zero_point), g.replacing.result.dims
    result_axis, weight_axis = (1, 0) if layer.op_type == "Conv" else (len(dims) - 1, weight.rank - 1)
    channels = with_size((1,) * len(dims), result_axis, weight.dims[weight_axis])
    if x is None or (weight_scale.size > 1 and with_rank(weight_scale.dims, len(dims)) != channels):
        return None
    scaled = g.Mul(weight, weight_scale.array.reshape(with_size((1,) * weight.rank, weight_axis, -1)))
    if scaled.encoding is None:
        return None
    scaled = g.constant(scaled.array, encoding=replace(scaled.encoding, dynamic=True))
    (product,) = g.repeat(layer, g.repeat(before, x)[0] if before else x, scaled, *layer.operands[2:])
    return g.Reshape(product, shape=dims)


_rows = op.Cast(op.Gather(Constant("table"), Wildcard("indices")).named("lookup"))


@fuses(op.FakeQuantize(op.Mul(op.Sub(_rows, Constant("zero_point")), Constant("scale"))))
def integer_table(
    g: Builder, table: Value, indices: Value, lookup: Node, zero_point: Value, scale: Value
) -> Value | None:
    """Fuses a Gather of 8-bit values and their DequantizeLinear into a Gather from an encoded table."""
    if table.element.itemsize > 1 or scale.rank or zero_point.rank:
        return None
    unsigned = zero_point.array + 128 * (table.element == np.int8)
    if g.replacing.attrs != {"scale": scale.array, "zero_point": unsigned}:  # the FakeQuantize would round
        return None
    floats = g.Mul(g.Sub(g.Cast(table, to=np.float32), zero_point), scale)
    return g.repeat(lookup, floats, indices)[0]
