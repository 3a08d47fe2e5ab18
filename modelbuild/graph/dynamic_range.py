"""Dynamic-range quantization: products that quantize their input at run time, with a range taken from that input.

The core graph has no node for it. The product is one of floats, and its weights have an encoding that is `dynamic`.
"""

from modelbuild.graph.patterns import Match, Wildcard, op
from modelbuild.graph.structure import Graph, Value

_QUANTIZER = "DynamicQuantizeLinear"
# How ONNX's definition of it ends. The way to the scale differs between the releases of onnx.
_steps = op.Round(op.Div(Wildcard("floats"), Wildcard("scale")))
_quantized = op.Cast(op.Clip(op.Add(_steps, op.Cast(Wildcard("zero_point")))))


def unquantized(quantized: Value, scale: Value, zero_point: Value | None) -> Value | None:
    """Returns the input of the DynamicQuantizeLinear whose three results these are, if they are."""
    if quantized.producer is None or not quantized.producer.came_from(_QUANTIZER):
        return None
    match = next(_quantized.matches(quantized, Match({"scale": scale, "zero_point": zero_point})), None)
    return match.bound["floats"] if match else None


def quantizes_at_run_time(graph: Graph) -> bool:
    """Tells whether the source of a frontend's graph has dynamic-range products, which carry rounding noise."""
    if any(value.encoding and value.encoding.dynamic for node in graph for value in node.operands):
        return True
    operators = {source.operator for node in graph for source in node.sources}
    return _QUANTIZER in operators and not operators.isdisjoint(("MatMulInteger", "ConvInteger"))
