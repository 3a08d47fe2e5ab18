"""Which core nodes the emitter takes as they are, and which exact rewrite brings in each of the others."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from modelbuild.base.arrays import Shape
from modelbuild.graph import Builder, Node, Value
from modelbuild.graph.table import OPERATORS, OperatorKind
from modelbuild.lowering.legalization import Action, LegalizationRules, standard_rewrite
from modelbuild.lowering.rewrites import (
    convolutions,
    movement,
    normalizations,
    pools,
    ranks,
    resizing,
    special_functions,
    volumes,
)
from modelbuild.targets.netdef.emitter import geometry
from modelbuild.targets.netdef.emitter.assembly import EMITTERS
from modelbuild.targets.netdef.faster import rewrites
from modelbuild.targets.netdef.spec import Options

_BY_PLANES: Mapping[str, Action] = {"Conv": volumes.conv_by_planes, "ConvTranspose": volumes.transposed_by_planes}
_SPECIAL_FUNCTIONS = {
    "Erf": special_functions.erf_by_formula,
    "Asinh": special_functions.asinh_by_log,
    "Acosh": special_functions.acosh_by_log,
    "Atanh": special_functions.atanh_by_log,
}


def before_layout(options: Options) -> LegalizationRules:
    """Returns the legalization rules for a channels-first graph."""
    rules = LegalizationRules()
    lacking = set() if options.quantized else {"FakeQuantize"}
    if options.version == "1.0":
        lacking |= {"HardSigmoid", "InstanceNormalization", "TableBicubic"}
    if options.gpu:
        lacking |= {"HardSigmoid"}
    rules.take(*EMITTERS.keys() - lacking)
    rules.guard(_fixed_images)
    rules.of("Cast")(_cast)
    if options.gpu:  # the CPU divides integers in int32
        rules.of("Div")(lambda a, b: None if a.is_float else _through_floats)
    rules.of("Conv")(partial(_conv, options))
    rules.of("ConvTranspose")(partial(_conv_transpose, options))
    rules.of("MaxPool")(lambda x, **attrs: _pool(x, pools.max_pads_to_pad, pools.max_by_slices, **attrs))
    rules.of("AveragePool")(lambda x, **attrs: _pool(x, pools.average_pads_to_pad, pools.average_by_conv, **attrs))
    rules.of("Resize")(_resize)
    rules.of("LRN")(lambda x, *, size, **_: None if size % 2 else normalizations.lrn_by_convolution)
    rules.of("Pad")(lambda x, *, mode, **_: movement.pad_by_concat if mode == "edge" else None)
    rules.guard(_inlined_where_mace_differs)
    for op, rewrite in _SPECIAL_FUNCTIONS.items():
        rules.rewrite(op, rewrite)
    if not (options.gpu or options.quantized):
        rules.of("Gelu")(rewrites.gelu)
        rules.of("LSTM")(rewrites.lstm)
    if options.version == "1.0" or options.quantized:
        rules.of("DepthToSpace")(lambda x, *, mode, **_: movement.crd_by_shuffle if mode == "CRD" else None)
    return rules


def after_layout() -> LegalizationRules:
    """Returns the rule on rank, which comes last so that the layout pass can first absorb Transposes of any rank."""
    rules = LegalizationRules()
    rules.take(*EMITTERS)
    rules.guard(ranks.beyond_rank_4)
    return rules


def _fixed_images(node: Node) -> Action:
    if OPERATORS[node.op_type].kind is not OperatorKind.SPATIAL:
        return None
    if not all(value.is_constant for value in node.operands[1:]):
        return standard_rewrite(node.op_type) or "MACE needs its weights at build time"
    return _BY_PLANES.get(node.op_type, volumes.pool_by_planes) if node.result.rank == 5 else None


def _through_floats(g: Builder, *operands: Value, **_: Any) -> Value:
    return g.Cast(g.again(*(g.Cast(value, to="float32") for value in operands)), to=operands[0].element)


def _cast(x: Value, *, to: str) -> Action:
    # A float that passes through int64 to lose its fraction may be too large for MACE's int32.
    earlier = x.made_by("Cast")
    rounds = earlier and earlier.operands[0].is_float and x.element.itemsize == 8 and to == "float32"
    return _towards_zero if rounds else None


def _towards_zero(g: Builder, whole: Value, **_: Any) -> Value:
    assert whole.producer is not None
    (x,) = whole.producer.operands
    return g.Mul(g.Sign(x), g.Floor(g.Abs(x)))


def _conv(
    options: Options, x: Value, weight: Value, bias: Value, *, strides: Shape, pads: Shape, dilations: Shape, group: int
) -> Action:
    kernel = weight.dims[2:]
    if 1 < group < x.dims[1]:
        return convolutions.groups_to_slices
    if options.gpu and 1 < group < weight.dims[0]:
        return convolutions.multiplier_to_shuffle
    if options.gpu and group > 1 and strides[0] != strides[1]:
        return _strides_to_pool
    if _strides_and_dilates(strides, dilations):
        return convolutions.dilation_to_zeros
    if options.quantized and group == 1 and max(dilations) > 1:
        return convolutions.dilation_to_batches if min(dilations) > 1 else convolutions.dilation_to_zeros
    pointwise = group == 1 and kernel == (1, 1)
    if (pointwise and any(pads)) or not geometry.padding_totals(x.dims[2:], kernel, strides, pads, dilations):
        return convolutions.pads_to_pad
    return None


def _strides_to_pool(g: Builder, *operands: Value, strides: Shape, **_: Any) -> Value:
    # The GPU's depthwise kernel has one stride for both axes. A pool of single cells skips the rest.
    common = math.gcd(*strides)
    fine = g.again(*operands, strides=(common, common))
    return g.MaxPool(fine, kernel_shape=(1, 1), strides=[stride // common for stride in strides])


def _conv_transpose(
    options: Options, x: Value, weight: Value, bias: Value, *, pads: Shape, dilations: Shape, group: int, **_: Shape
) -> Action:
    if group > 1 and weight.dims[:2] != (group, 1):
        return convolutions.groups_to_slices
    if max(dilations) > 1:
        return convolutions.dilation_to_zeros
    crops_whole_kernels = any(crop >= size for crop, size in zip(pads, weight.dims[2:] * 2, strict=True))
    return convolutions.crops_to_slice if options.gpu and crops_whole_kernels else None


def _pool(x: Value, unpadded: Action, by_other_means: Action, **window: Shape) -> Action:
    if _strides_and_dilates(window["strides"], window["dilations"]):
        return by_other_means
    return None if geometry.pool_padding(x.dims[2:], **window) else unpadded


def _strides_and_dilates(strides: Shape, dilations: Shape) -> bool:
    return any(min(pair) > 1 for pair in zip(strides, dilations, strict=True))


def _resize(x: Value, **attrs: Any) -> Action:
    return resizing.resize_by_gather if geometry.sampling(x.dims[2:], attrs) is None else None


def _if_defined(x: Value, *cache: Value, forward_indexes: Shape, cache_forward_indexes: Shape) -> bool:
    undefined = next((frame for frame, index in enumerate(forward_indexes) if index >= 0), len(forward_indexes))
    caches_fit = all(each.dims == x.dims and len(cache_forward_indexes) == undefined for each in cache)
    return caches_fit and len(forward_indexes) == x.dims[-2]


def _dynamic_lstm(x: Value, outs: Value, cells: Value, *_: Value, **attrs: Shape) -> bool:
    return (len(attrs["out_cache_indexes"]), len(attrs["cell_cache_indexes"])) == (outs.dims[-2], cells.dims[-2])


# The composites for which MACE's kernel covers only some of the cases, and which cases.
_NATIVE_IF: Mapping[str, Callable[..., bool]] = {
    **dict.fromkeys(("SpaceToBatch", "BatchToSpace"), lambda x, *, block, **_: min(block) > 1),
    "SymmetricPad": lambda x, *, pads: all(amount < size for amount, size in zip(pads, x.dims * 2, strict=True)),
    "PNorm": lambda x, *, p, output_dim: p in (0, 1, 2) and output_dim < x.dims[-1],
    "IfDefined": _if_defined,
    "DynamicLSTM": _dynamic_lstm,
}


def _inlined_where_mace_differs(node: Node) -> Action:
    is_native = node.op_type not in _NATIVE_IF or _NATIVE_IF[node.op_type](*node.operands, **node.attrs)
    return None if is_native else standard_rewrite(node.op_type)
