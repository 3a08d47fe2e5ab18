"""Which core nodes the emitter takes as they are, and which exact rewrite brings in each of the others."""

import math
from functools import partial
from typing import Any

from modelbuild.base.arrays import Shape
from modelbuild.graph import Node, Value
from modelbuild.graph.table import OPERATORS, OperatorKind
from modelbuild.lowering.legalization import Action, LegalizationRules, Rewrite, standard_rewrite
from modelbuild.lowering.rewrites import (
    convolutions,
    movement,
    normalizations,
    pools,
    ranking,
    ranks,
    resizing,
    volumes,
)
from modelbuild.lowering.rewrites import special_functions as special
from modelbuild.targets.litert import elements, geometry, gpu, recurrent, rewrites, xnnpack
from modelbuild.targets.litert.emitter.assembly import EMITTERS
from modelbuild.targets.litert.spec import Options

_BY_PLANES: dict[str, Action] = {"Conv": volumes.conv_by_planes, "ConvTranspose": volumes.transposed_by_planes}
_QUICK_TAPS = 25  # the most that XNNPACK's depthwise kernels take in one pass
_REWRITES: dict[str, Rewrite] = {
    "Neg": lambda g, x: g.Mul(x, -1) if x.is_float else g.Sub(0, x),  # NEG loses the sign of a zero
    "Erf": special.erf_by_formula,
    "Asinh": special.asinh_by_log,
    "Acosh": special.acosh_by_log,
    "Atanh": special.atanh_by_log,
}
# The quantizer sees these whole and leaves them in float. The steps inside them span more than 8 bits can hold.
_WHOLE_IN_FLOAT = frozenset(
    {"LSTM", "GRU", "LSTMCell", "GRUCell", "LSTMNonlinear", "DynamicLSTM", "TargetRMSNorm", "PNorm", "LRN"}
    | {"LayerNormalization", "InstanceNormalization", "L2Normalize", "LogSoftmax", "HardSigmoid", "Elu", "Selu"}
    | {"GridSample", "RoiAlign", "DeformConv", "MaxPoolWithIndices", "MaxUnpool", "ScatterElements"}
    | {"Softplus", "Softsign", "Erf", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Tan", "Pow", "Reciprocal"}
)


def runtime_of(options: Options) -> str:
    return "LiteRT's GPU" if options.gpu else "LiteRT"


def for_quantizer(options: Options) -> LegalizationRules:
    """Returns the rules for a graph that is about to be quantized."""
    inner, rules = before_layout(options), LegalizationRules()
    rules.take(*OPERATORS)

    @rules.guard
    def action(node: Node) -> Action:
        if node.op_type == "BatchNormalization" and all(value.is_constant for value in node.operands[1:]):
            return rewrites.batch_norm_by_conv
        # A MaxPool's rewrites only move elements, or change a Conv whose range was measured as it is.
        return None if node.op_type in (*_WHOLE_IN_FLOAT, "MaxPool") else inner.action(node, runtime_of(options))

    return rules


def before_layout(options: Options) -> LegalizationRules:
    """Returns the rules for a channels-first graph."""
    rules = _in_any_layout(options)
    rules.guard(_volumes)
    rules.guard(elements.images_of_integers)
    rules.of("Conv")(partial(_conv, options))
    rules.of("ConvTranspose")(partial(_conv_transpose, options))
    rules.of("MaxPool")(partial(_max_pool, options))
    rules.of("AveragePool")(partial(_average_pool, options))
    rules.of("Resize")(_resize)
    rules.of("DepthToSpace")(_depth_to_space)
    rules.of("LRN")(lambda x, *, size, **_: None if size % 2 and not options.gpu else standard_rewrite("LRN"))
    rules.rewrite("ChannelShuffle", rewrites.shuffle_by_transpose)
    return rules


def after_layout(options: Options) -> LegalizationRules:
    """Returns the rules that depend on the order of axes, or whose rewrites would hinder the layout pass."""
    rules = _in_any_layout(options)
    rules.guard(partial(_high_rank, options))
    rules.guard(partial(elements.action_for, options))
    rules.guard(gpu.action_for if options.gpu else xnnpack.action_for)
    rules.of("Reshape")(lambda x, **_: rewrites.merged_reshapes if x.made_by("Reshape") else None)
    rules.of("Softmax")(partial(_softmax, options))
    return rules


def _in_any_layout(options: Options) -> LegalizationRules:
    rules = LegalizationRules()
    rules.take(*EMITTERS.keys() - (gpu.LACKING if options.gpu else set()))
    for op, rewrite in _REWRITES.items():
        rules.rewrite(op, rewrite)
    rules.of("LSTM")(lambda *operands, **_: recurrent.unrolled_lstm if len(operands) == 6 else standard_rewrite("LSTM"))
    rules.of("Elu")(lambda x, *, alpha: None if alpha == 1 else standard_rewrite("Elu"))
    rules.of("Pad")(_pad)
    rules.of("Pow")(lambda x, power: rewrites.power_by_products if rewrites.is_simple_power(x, power) else None)
    rules.of("MatMul")(_matmul)
    rules.of("ArgMax", "ArgMin")(lambda x, **attrs: rewrites.last_index if attrs["select_last_index"] else None)
    if not options.gpu:
        rules.of("FakeQuantize")(_fake_quantize)
        rules.of("TopK")(_top_k)
        rules.of("NonMaxSuppression")(_suppression)
    return rules


def _pad(x: Value, *, mode: str, value: float, **_: Shape) -> Action:
    if mode != "constant":
        return movement.pad_by_concat
    earlier = x.made_by("Pad")  # XNNPACK merges only one PAD into a convolution
    is_alike = earlier and (earlier.attrs["mode"], earlier.attrs["value"]) == (mode, value)
    return rewrites.merged_pads if is_alike and x.sole_consumer else None


def _fake_quantize(x: Value, *, element: str = "uint8", **_: float) -> Action:
    return None if element == "uint8" else standard_rewrite("FakeQuantize")


def _volumes(node: Node) -> Action:
    is_volume = OPERATORS[node.op_type].kind is OperatorKind.SPATIAL and node.result.rank == 5
    return _BY_PLANES.get(node.op_type, volumes.pool_by_planes) if is_volume else None


def _high_rank(options: Options, node: Node) -> Action:
    # Older runtimes abort on a broadcast above rank 4. Only TRANSPOSE gains by the further two axes that it takes.
    if node.op_type == "Transpose" and node.result.rank > 4 and not options.gpu:
        return None if geometry.is_plain_transposition(node) else rewrites.transpose_on_fewest_axes
    return ranks.beyond_rank_4(node)


def _conv(
    options: Options, x: Value, weight: Value, bias: Value, *, strides: Shape, pads: Shape, dilations: Shape, group: int
) -> Action:
    if options.gpu and not (weight.is_constant and bias.is_constant):
        return standard_rewrite("Conv")
    if options.gpu and group > 1 and weight.dims[:2] != (group, 1):
        return convolutions.groups_to_slices if weight.dims[1] > 1 else convolutions.multiplier_to_gather
    return None if geometry.padding(x.dims[2:], weight.dims[2:], strides, pads, dilations) else convolutions.pads_to_pad


def _conv_transpose(
    options: Options, x: Value, weight: Value, bias: Value, *, group: int, dilations: Shape, **window: Shape
) -> Action:
    if max(dilations) > 1:
        return rewrites.dilation_to_zeros
    # The output's shape is a constant of TRANSPOSE_CONV, so its batch is fixed. The GPU gets some wrong.
    if options.gpu or group > 1 or x.dims[0] < 0 or not (weight.is_constant and bias.is_constant):
        return rewrites.transposed_by_phases
    if any(window["output_padding"]):
        return convolutions.output_padding_to_zeros
    fits = geometry.cropping(weight.dims[2:], window["strides"], window["pads"])
    return None if fits else convolutions.crops_to_slice


def _max_pool(options: Options, x: Value, *, kernel_shape: Shape, dilations: Shape, **window: Shape) -> Action:
    if max(dilations) > 1 or max(kernel_shape) == 1:
        return pools.max_of_floats_by_slices
    if geometry.padding(x.dims[2:], kernel_shape, window["strides"], window["pads"], dilations):
        return _unread_edges(options, x, kernel_shape, **window)
    extra = geometry.growth_to_same(x.dims[2:], kernel_shape, window["strides"], window["pads"])
    if extra and (chain := rewrites.conv_behind(x)):
        return partial(rewrites.max_pads_by_growing, chain, extra)
    return pools.max_pads_to_pad if options.gpu else rewrites.max_pads_by_edge


def _unread_edges(options: Options, x: Value, kernel: Shape, *, strides: Shape, pads: Shape) -> Action:
    # The Conv then needs a PAD. Only XNNPACK merges that into it, and not where it reads pixels as channels.
    chain = rewrites.conv_behind(x)
    if options.gpu or any(pads) or not chain or chain[0].operands[0].dims[1] == 1:
        return None
    sizes = geometry.sizes_to_pool(chain[0], kernel, strides)
    return partial(rewrites.pool_of_smaller_conv, chain, sizes) if sizes != x.dims[2:] else None


def _average_pool(options: Options, x: Value, *, kernel_shape: Shape, dilations: Shape, **window: Shape) -> Action:
    fits = geometry.padding(x.dims[2:], kernel_shape, window["strides"], window["pads"], dilations)
    # A PAD merges into a convolution. Before a pool it is a copy on the CPU, and is lost on the GPU.
    merges_pad = (x.made_by("Pad") or not fits) and (options.gpu or math.prod(kernel_shape) <= _QUICK_TAPS)
    if max(dilations) > 1 or max(kernel_shape) == 1 or merges_pad:
        return pools.average_by_conv
    return None if fits else pools.average_pads_to_pad


def _resize(x: Value, **attrs: Any) -> Action:
    if geometry.repeats(x.dims[2:], attrs) or geometry.bilinear_sampling(x.dims[2:], attrs) is not None:
        return None
    return resizing.resize_by_gather


def _depth_to_space(x: Value, *, mode: str, **_: int) -> Action:
    if mode == "DCR":
        return None
    conv = x.made_by("Conv")
    reorders = conv is not None and conv.attrs["group"] == 1 and x.sole_consumer is not None
    return rewrites.crd_by_filters if reorders else movement.depth_to_space_by_transpose


def _matmul(a: Value, b: Value) -> Action:
    if not a.is_float:
        return elements.integer_matmul(a, b)
    return rewrites.matmul_by_dense if b.is_constant and b.rank == 2 else None


def _softmax(options: Options, x: Value, *, axis: int) -> Action:
    if axis == x.rank - 1:
        return None
    is_last = not options.gpu and set(x.dims[axis + 1 :]) == {1}
    return rewrites.softmax_of_rows if is_last else normalizations.softmax_by_exp


def _top_k(x: Value, *, axis: int, largest: bool, **_: int) -> Action:
    return None if largest and axis == x.rank - 1 else rewrites.largest_of_rows


def _suppression(boxes: Value, scores: Value, *, iou_threshold: float, **_: float) -> Action:
    if iou_threshold == 1:  # the kernel would suppress equal boxes
        return standard_rewrite("NonMaxSuppression")
    return ranking.suppression_by_class if scores.dims[:2] != (1, 1) else None
