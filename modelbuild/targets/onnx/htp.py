"""Keeping a QDQ model to the forms that Qualcomm's HTP takes, and computes as onnxruntime's CPU kernels do.

`action_for` refuses nothing: an operator that the HTP lacks still runs on the CPU beside it. `htp_qdq` mends what
shows only after quantizing, and `htp_hazards` finds the wrong forms in a written file.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from modelbuild.base.arrays import Shape
from modelbuild.graph import Builder, Node, Value
from modelbuild.graph.shapes import broadcast, extent
from modelbuild.graph.table import OPERATORS, OperatorKind
from modelbuild.lowering.legalization import Action, standard_rewrite
from modelbuild.lowering.rewrites import convolutions, movement, pools, ranks, special_functions, volumes
from modelbuild.lowering.rewrites.resizing import resize_by_gather, resizes_alike
from modelbuild.targets.onnx import htp_rewrites
from modelbuild.targets.onnx.runtime_limits import HTP_MAX_RANK, averages_rightly

# Their axes can be merged, though no attribute names them.
_MERGEABLE = frozenset({"MatMul", "Pad", "Tile", "Transpose"})


def action_for(node: Node) -> Action:
    """Judges a node before the opset's own rules do."""
    if OPERATORS[node.op_type].body:
        return None
    rule = _RULES.get(node.op_type)
    return (rule and rule(*node.operands, **node.attrs)) or _lower_rank(node)


def without_erf(node: Node) -> Action:
    """Rewrites Erf, which the HTP takes only as a part of Gelu."""
    return special_functions.erf_by_formula if node.op_type == "Erf" else None


def _lower_rank(node: Node) -> Action:
    """Computes on 4 axes at most. With 5, many kernels fail or are wrong, and with more even a Reshape fails."""
    rank = max(value.rank for value in (*node.operands, *node.results))
    if node.op_type == "Reshape":
        return _merged_reshape if rank > 4 and node.operands[0].made_by("Reshape") else None
    if node.op_type == "FakeQuantize" and rank <= HTP_MAX_RANK:
        return None
    is_elementwise = OPERATORS[node.op_type].kind is OperatorKind.ELEMENTWISE
    can_merge_axes = is_elementwise or node.op_type in _MERGEABLE or not node.attrs.keys().isdisjoint(("axis", "axes"))
    return ranks.beyond_rank_4(node) if can_merge_axes else None


def _merged_reshape(g: Builder, x: Value, **_: Shape) -> Value:
    return g.again(x)  # the builder reshapes the earlier one's operand


def _conv(x: Value, weight: Value, bias: Value, *, strides: Shape, pads: Shape, dilations: Shape, **_: int) -> Action:
    if not weight.is_constant and bias.scalar != 0:  # the bias then stays in float, and is misread
        return htp_rewrites.bias_to_add
    spans = tuple(map(extent, weight.dims[2:], dilations))
    pads_past = any(pad >= span for pad, span in zip(pads, spans * 2, strict=True))
    if x.rank == 5:
        return volumes.conv_by_planes if pads_past or max(dilations) > 1 else None
    if min(max(strides), max(dilations)) > 1 and weight.is_constant:
        return convolutions.dilation_to_zeros
    return convolutions.pads_to_pad if pads_past else None


def _conv_transpose(
    x: Value, weight: Value, bias: Value, *, dilations: Shape, output_padding: Shape, **_: Any
) -> Action:
    if x.rank == 5:  # which is wrong with strides
        return volumes.transposed_by_planes
    if not weight.is_constant and bias.scalar != 0:
        return htp_rewrites.bias_to_add
    if max(dilations) > 1:
        return convolutions.dilation_to_zeros if weight.is_constant else standard_rewrite("ConvTranspose")
    return convolutions.output_padding_to_zeros if any(output_padding) else None


def _max_pool(x: Value, *, dilations: Shape, **_: Any) -> Action:
    if x.rank == 5:
        return volumes.pool_by_planes
    return pools.max_by_slices if max(dilations) > 1 else None


def _average_pool(x: Value, *, kernel_shape: Shape, strides: Shape, pads: Shape, dilations: Shape) -> Action:
    if x.rank == 5:
        return volumes.pool_by_planes
    is_right = max(dilations) == 1 and averages_rightly(x.dims[2:], kernel_shape, strides, pads)
    return None if is_right else pools.average_by_conv


def _resize(x: Value, **attrs: Any) -> Action:
    """Picks attributes that the HTP follows and that read the same cells. It ignores scales and exclude_outside."""
    forms: list[dict[str, Any]]
    if attrs["mode"] == "nearest":
        # At other ratios, which cell is nearest can depend on how the HTP rounds a position.
        repeats = all(new % old == 0 for old, new in zip(x.dims[2:], attrs["size"], strict=True))
        forms = [{"coordinates": "asymmetric", "rounding": "floor"}] if repeats else []
    else:
        forms = [{"coordinates": coordinates} for coordinates in ("half_pixel", "asymmetric", "align_corners")]
    forms = [{**attrs, **form, "scales": (), "exclude_outside": False} for form in forms]
    if attrs in forms:
        return None
    for form in forms:
        if resizes_alike(x.dims[2:], attrs, **{name: value for name, value in form.items() if name != "size"}):
            return partial(htp_rewrites.with_attributes, form)
    return resize_by_gather


def _cumulative_sum(x: Value, *, axis: int, exclusive: bool, reverse: bool) -> Action:
    if exclusive or reverse:
        return htp_rewrites.plain_cumulative_sum
    return None if axis == x.rank - 1 else movement.along_last_axis  # along any other, it is wrong


def _affine(*operands: Value) -> Action:
    """Makes a constant that holds one number a scalar. With axes, a Mul by it is merged wrongly into an Add."""
    constant, x = sorted(operands, key=lambda value: not value.is_constant)
    has_idle_axes = constant.rank and constant.scalar is not None and broadcast(x.dims, constant.dims) == x.dims
    return htp_rewrites.with_scalar if has_idle_axes else None


def _reduction(x: Value, *, axes: Shape) -> Action:
    """Leaves out the axes of size 1, with which the HTP can reduce along others."""
    wide = [axis for axis in axes if x.dims[axis] != 1]
    return partial(htp_rewrites.with_attributes, {"axes": wide}) if len(wide) < len(axes) else None


def _arg_min(x: Value, **attrs: Any) -> Action:
    return htp_rewrites.arg_min_by_negating if x.is_float else _arg_max(x, **attrs)


def _arg_max(x: Value, *, axis: int, select_last_index: bool) -> Action:
    return htp_rewrites.last_index_by_flipping if select_last_index else None


def _always(op: str) -> Callable[..., Action]:
    return lambda *_, **__: standard_rewrite(op)


_RULES: dict[str, Callable[..., Action]] = {
    **dict.fromkeys(("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"), _reduction),
    **dict.fromkeys(("Add", "Mul", "Sub"), _affine),
    "ArgMax": _arg_max,
    "ArgMin": _arg_min,
    "AveragePool": _average_pool,
    "Cast": lambda x, *, to: htp_rewrites.unequal_to_zero if to == "bool" and not x.is_float else None,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "CumSum": _cumulative_sum,
    "LayerNormalization": lambda x, *_, axis, **__: None if axis == x.rank - 1 else ranks.fewer_axes,
    "LogSoftmax": lambda x, *, axis: standard_rewrite("LogSoftmax") if x.dims[axis] == 1 else None,
    "MaxPool": _max_pool,
    "Reciprocal": _always("Reciprocal"),  # which fails to compile after a DequantizeLinear
    "Resize": _resize,
    "ScatterElements": _always("ScatterElements"),  # the HTP copies quantized updates without rescaling them
    "Softsign": _always("Softsign"),
}
