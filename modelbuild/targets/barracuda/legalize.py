"""What each release computes rightly on all of its CPU back ends, and the exact rewrites that lead there."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

from modelbuild.base.arrays import Shape
from modelbuild.base.mentions import mention
from modelbuild.graph import Graph, Value
from modelbuild.lowering.layout import channels_last
from modelbuild.lowering.legalization import Action, LegalizationRules, Rewrite, lower, standard_rewrite
from modelbuild.lowering.rewrites import (
    activations,
    convolutions,
    movement,
    normalizations,
    patches,
    pools,
    products,
    ranks,
    recurrent,
    resizing,
    special_functions,
    volumes,
)
from modelbuild.targets.barracuda import accuracy, costs, rewrites
from modelbuild.targets.barracuda.emitter import EMITTERS
from modelbuild.targets.barracuda.geometry import columns_reach_image
from modelbuild.targets.barracuda.model import Activation, Release, Type, first_release

_LARGEST_INDEX = 2**24  # indices are float32
_LARGEST_TRIANGLE = 256  # rows of the matrix that computes a running sum
_MOST_ZERO_FILL = 4  # times the kernel's own cells
# Older reference back ends take LogSoftmax's logarithm last, which gives -inf. 1.0 reads LRN's bias from another layer.
_FAULTY = {Release.V1: {"LogSoftmax", "LRN"}, Release.V2: {"LogSoftmax"}}
_STAND_INS: dict[str, Rewrite] = {
    "Acosh": special_functions.acosh_by_log,
    "ArgMax": rewrites.index_by_comparing,
    "ArgMin": rewrites.index_by_comparing,
    "Erf": special_functions.erf_by_formula,
    "Round": rewrites.round_by_comparing,
}
_OWN_SAMPLING = {"nearest": "asymmetric", "linear": "half_pixel"}


def lowered(graph: Graph, release: Release, input_perms: Mapping[str, Shape]) -> Graph:
    """Returns the graph in channels-last layout, with a layer for every node."""
    runtime = f"Barracuda {release.version}"
    rules = _before_layout(release)
    graph = lower(accuracy.guarded(graph, release, rules, runtime=runtime), rules, runtime=runtime)
    return lower(channels_last(graph, perms=input_perms), _after_layout(release), runtime=runtime)


@cache
def _before_layout(release: Release) -> LegalizationRules:
    rules = LegalizationRules()
    rules.take(*EMITTERS)
    rules.guard(accuracy.long_sums)
    for op in _lacking(release):
        rewrite = _STAND_INS.get(op) or standard_rewrite(op)
        rules.of(op)(_always(rewrite or _later(op)))
    rules.of("Conv")(_conv)
    rules.of("ConvTranspose")(_conv_transpose)
    rules.of("MaxPool")(partial(_pool, pools.max_of_floats_by_slices, rewrites.max_pads_to_edge))
    rules.of("AveragePool")(partial(_pool, pools.average_by_conv, pools.average_pads_to_pad))
    rules.of("BatchNormalization")(partial(_normalization, normalizations.batch_norm_by_mul_add))
    rules.of("InstanceNormalization")(partial(_normalization, normalizations.instance_norm_by_moments))
    rules.of("Resize")(_resize)
    rules.of("CumSum")(_cumulative_sum)
    rules.of("LeakyRelu")(lambda x, *, alpha: activations.leaky_relu_by_max if alpha > 1 else None)
    rules.of("PRelu")(_prelu)
    # These layers lose the digits of a small result, and Asinh every digit for a large negative x.
    rules.rewrite("Asinh", special_functions.asinh_by_log, override=True)
    rules.rewrite("Atanh", special_functions.atanh_by_log, override=True)
    rules.rewrite("Sinh", rewrites.sinh_with_series, override=True)
    rules.of("LSTM")(_lstm)
    rules.of("LSTMCell")(_lstm_cell)
    if release is Release.V1:
        rules.of("MatMul", override=True)(_matmul_without_layer)
    else:
        rules.of("ArgMax", "ArgMin")(_extreme_index)
    return rules


@cache
def _after_layout(release: Release) -> LegalizationRules:
    """Returns the rules that depend on where axes lie."""
    rules = LegalizationRules()
    rules.take(*EMITTERS.keys() - _lacking(release))
    rules.guard(ranks.beyond_rank_4)
    rules.of("Gather")(_gather)
    rules.of("Slice")(_slice)
    if release is Release.V3:
        rules.of("Pad")(lambda x, *, pads, **_: movement.pad_by_concat if pads[0] or pads[x.rank] else None)
    else:
        # No form of the pad layers suits both 3.0 and the releases before it, and Softmax agrees only on matrices.
        rules.rewrite("Pad", movement.pad_by_concat)
        rules.of("Softmax")(lambda x, *, axis: None if (x.rank, axis) == (2, 1) else movement.along_last_axis)
    return rules


def _lacking(release: Release) -> set[str]:
    """Returns the operators whose layer the release lacks or gets wrong. The emitter itself does without Where."""
    absent = {op for op in EMITTERS if _first_release(op) > release}
    return (absent | _FAULTY.get(release, set())) - {"Where"}


def _first_release(op: str) -> Release:
    kind = Activation.__members__.get(op) or Type.__members__.get(op)
    return Release.V1 if kind is None else first_release(kind)


def _later(op: str) -> str:
    version = _first_release(op).version
    return f"{op} came with Barracuda {version}, so {mention('version', version)} takes it"


def _extreme_index(x: Value, *, axis: int, select_last_index: bool) -> Action:
    return rewrites.index_by_comparing if select_last_index else None


def _prelu(x: Value, slope: Value) -> Action:
    # A slope of 0 would make NaN of infinity.
    is_convex = slope.is_constant and ((slope.array <= 1) & (slope.array != 0)).all()
    return rewrites.prelu_by_max if is_convex else standard_rewrite("PRelu")


def _cumulative_sum(x: Value, *, axis: int, **_: bool) -> Action:
    return rewrites.cumulative_sum_by_shifts if x.dims[axis] > _LARGEST_TRIANGLE else standard_rewrite("CumSum")


def _lstm(x: Value, weight: Value, *_: Value, **__: bool) -> Action:
    (steps, batch, features), gates = map(abs, x.dims), weight.dims[1]
    at_once = costs.product_cost(steps * batch, features, gates) < steps * costs.product_cost(batch, features, gates)
    return recurrent.lstm_with_inputs_at_once if at_once else standard_rewrite("LSTM")


def _lstm_cell(x: Value, hidden: Value, cell: Value, weight: Value, bias: Value) -> Action:
    batch, (gates, depth) = abs(x.dims[0]), weight.dims
    joined = costs.product_cost(batch, depth, gates) + costs.split_cost(4, batch, gates // 4)
    apart = 4 * costs.product_cost(batch, depth, gates // 4)
    return recurrent.lstm_cell_by_one_product if joined < costs.WORTHWHILE * apart else standard_rewrite("LSTMCell")


def _normalization(rewrite: Rewrite, x: Value, scale: Value, shift: Value, **_: float) -> Action:
    return None if _constant(scale, shift) else rewrite


def _constant(*values: Value) -> bool:
    return all(value.is_constant for value in values)


def _conv(x: Value, weight: Value, bias: Value, *, strides: Shape, pads: Shape, dilations: Shape, group: int) -> Action:
    if not _constant(weight, bias):
        return rewrites.bias_to_add if weight.is_constant else patches.conv_by_matmul
    if x.rank == 5:
        return volumes.conv_by_planes
    if max(dilations) > 1:
        sparse = dilations[0] * dilations[1] > _MOST_ZERO_FILL and max(strides) == 1
        return convolutions.dilation_to_batches if sparse else convolutions.dilation_to_zeros
    if group == 1:
        reaches = columns_reach_image(x.dims[3], weight.dims[3], strides[1], pads[1], pads[3])
        return None if reaches else convolutions.pads_to_pad
    if group < x.dims[1]:
        return convolutions.groups_to_slices
    if group < weight.dims[0]:
        return convolutions.multiplier_to_gather
    return None if _starts_evenly(pads) else convolutions.pads_to_pad


def _conv_transpose(
    x: Value, weight: Value, bias: Value, *, strides: Shape, dilations: Shape, group: int, **_: Shape
) -> Action:
    if not _constant(weight, bias):
        return rewrites.bias_to_add if weight.is_constant else patches.conv_transpose_by_matmul
    if x.rank == 5:
        return volumes.transposed_by_planes
    if group > 1 or (strides[0] != strides[1] and min(x.dims[2:]) > 1):
        return convolutions.transposed_to_conv
    return convolutions.dilation_to_zeros if max(dilations) > 1 else None


def _pool(if_dilated: Rewrite, if_uneven: Rewrite, x: Value, *, pads: Shape, dilations: Shape, **_: Shape) -> Action:
    if x.rank == 5:
        return volumes.pool_by_planes
    if max(dilations) > 1:
        return if_dilated
    return None if _starts_evenly(pads) else if_uneven


def _always(action: Action) -> Callable[..., Action]:
    return lambda *_, **__: action


def _starts_evenly(pads: Shape) -> bool:
    # The Burst back end takes the top pad for the left one in depthwise convolutions and pools.
    return pads[0] == pads[1]


def _resize(x: Value, **attrs: Any) -> Action:
    # A nearest neighbour at a fractional scale would hang on each back end's rounding.
    mode, sizes = attrs["mode"], x.dims[2:]
    whole = all(new % old == 0 for new, old in zip(attrs["size"], sizes, strict=True))
    native = mode == "linear" or (mode == "nearest" and whole)
    alike = native and resizing.resizes_alike(sizes, attrs, mode=mode, coordinates=_OWN_SAMPLING[mode])
    return None if alike else resizing.resize_by_gather


def _gather(x: Value, indices: Value, *, axis: int) -> Action:
    return f"Barracuda cannot index an axis longer than {_LARGEST_INDEX:,}" if x.dims[axis] > _LARGEST_INDEX else None


def _slice(x: Value, *, axes: Shape, starts: Shape, ends: Shape, steps: Shape) -> Action:
    # Releases round a slice's length differently, so it must have room for whole steps forwards.
    cuts = zip(axes, starts, ends, steps, strict=True)
    whole = all(step > 0 and end - 1 + step <= x.dims[axis] for axis, _, end, step in cuts)
    return None if whole else movement.slice_by_gather


def _matmul_without_layer(a: Value, b: Value) -> Action:
    if rewrites.is_one_constant_matrix(a) or rewrites.is_one_constant_matrix(b):
        return rewrites.matmul_by_dense
    if not products.fits_cell_by_cell(a, b):
        return f"the operands {a} and {b} are too large to multiply cell by cell; {_later('MatMul')}"
    return products.matmul_by_sum
