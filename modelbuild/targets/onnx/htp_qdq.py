"""The last changes to a QDQ graph for the HTP. They depend on quantization parameters, or must be made only once."""

from functools import partial
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.graph import Builder, Graph, Node, QuantParams, Value
from modelbuild.graph.folding import activation_params
from modelbuild.graph.indexing import from_start
from modelbuild.graph.intervals import Intervals, is_narrow, of_type
from modelbuild.graph.shapes import with_size
from modelbuild.lowering.legalization import Action, lower_nodes
from modelbuild.lowering.per_tensor import PerTensorParams
from modelbuild.lowering.rewrites.movement import pad_by_concat
from modelbuild.targets.onnx import htp_rewrites
from modelbuild.targets.onnx.sentis_types import wrapped_cast

_WHOLE = ("Floor", "Ceil", "Round", "Sign")


def settle(graph: Graph) -> Graph:
    """Rewrites a legalized QDQ graph in place."""
    for choose in (_for_cast, _for_signs):  # a wrapping Cast divides
        if candidates := [node for node in graph if _has_integers(node)]:
            known = Intervals(graph)
            lower_nodes(graph, {node: choose(node, known) for node in candidates}, runtime="ONNX")
    return lower_nodes(graph, {node: _for_quantized(node) for node in graph}, runtime="ONNX")


def quantizer_of(value: Value) -> Node | None:
    """Returns the FakeQuantize node that alone reads a value, if there is one."""
    consumer = value.sole_consumer
    return consumer if consumer and consumer.op_type == "FakeQuantize" else None


def quantized_constant(array: Array, params: QuantParams) -> Value:
    return Builder.constant(params.dequantize(params.quantize(array)), quant_params=params)


def _has_integers(node: Node) -> bool:
    return any(value.element.kind in "iu" and not value.is_constant for value in (*node.operands, *node.results))


def _for_cast(node: Node, known: Intervals) -> Action:
    x, element = node.operands[0], node.result.element
    if node.op_type != "Cast" or element.kind not in "iu":
        return None
    if x.is_float:
        return htp_rewrites.cast_of_whole_numbers if node.result.consumers and not x.made_by(*_WHOLE) else None
    return wrapped_cast if is_narrow(element) and not known[x].within(of_type(element)) else None  # the HTP saturates


def _for_signs(node: Node, known: Intervals) -> Action:
    if node.op_type == "Gather" and known[node.operands[1]].low < 0:
        return _gather_from_start
    if node.op_type == "Div" and min(known[value].low for value in node.operands) < 0:
        return htp_rewrites.quotient_of_magnitudes
    return None


def _gather_from_start(g: Builder, x: Value, indices: Value, *, axis: int) -> Value:
    return g.again(x, from_start(g, indices, np.array(x.dims[axis])))


def _for_quantized(node: Node) -> Action:
    """Judges a node by the FakeQuantize nodes around it, which make it run quantized even if it was left in float."""
    quantizer = quantizer_of(node.result)
    params = quantizer and PerTensorParams(**quantizer.attrs)
    if node.op_type == "Pad" and node.attrs["mode"] == "constant":
        return partial(_pad_by_concat, params) if params and node.operands[0].made_by("FakeQuantize") else pad_by_concat
    if not params:
        return None
    if node.op_type == "Clip" and params.clamps_like(node):
        return lambda g, x, **_: x
    if not node.operands[0].made_by("FakeQuantize"):
        return None
    if node.op_type == "Clip":
        return partial(_clip_by_min_max, params)
    return partial(_softmax_from_zero, params.element) if node.op_type == "Softmax" and params.zero_point else None


def _clip_by_min_max(params: PerTensorParams, g: Builder, x: Value, *, low: float, high: float) -> Value:
    """Clips with the result's parameters. The HTP merges a Clip into its producer, and then only saturates."""
    sides = [("Max", low)] * (low > params.low) + [("Min", high)] * (high < params.high)
    for index, (op, bound) in enumerate(sides):
        (x,) = g.apply(op, g.FakeQuantize(x, **params._asdict()) if index else x, _filled((), bound, params))
    return x


def _pad_by_concat(params: PerTensorParams, g: Builder, x: Value, *, pads: Shape, value: float, **_: str) -> Value:
    """Pads one axis at a time. The HTP's Pad miswrites a 16-bit value, and can leave the end of the last axis unset."""
    value = min(max(value, params.low), params.high)
    own = PerTensorParams.over(value, value, params.element)  # with the result's, the compiler would make a Pad again
    padded = [axis for axis in range(x.rank) if pads[axis] or pads[x.rank + axis]]
    for axis in padded:
        before, after = (_filled(with_size(x.dims, axis, amount), value, own) for amount in pads[axis :: x.rank])
        x = g.Concat(before, x if axis == padded[0] else g.FakeQuantize(x, **params._asdict()), after, axis=axis)
    return x


def _filled(dims: Shape, number: float, params: PerTensorParams) -> Value:
    return quantized_constant(np.full(dims, number, np.float32), activation_params(**params._asdict()))


def _softmax_from_zero(element: str, g: Builder, x: Value, **_: Any) -> Value:
    """Quantizes probabilities with a zero point of 0 first, which the HTP assumes."""
    return g.FakeQuantize(g.again(x), **PerTensorParams.over(0, 1, element)._asdict())
