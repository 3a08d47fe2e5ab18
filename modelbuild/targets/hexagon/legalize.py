"""What nnlib's kernels compute rightly, and the exact rewrite for each thing that they do not."""

import math
from functools import partial
from typing import Any

from modelbuild.base.arrays import Shape
from modelbuild.graph import Node, Value, decompositions
from modelbuild.graph.operators.elementwise import FLOAT_FUNCTIONS
from modelbuild.graph.shapes import TO_CHANNELS_LAST, broadcast, extent, permuted
from modelbuild.lowering.legalization import Action, LegalizationRules, standard_rewrite
from modelbuild.lowering.quantization_config import REARRANGING, SELECTING, QuantizationConfig, WeightType
from modelbuild.lowering.rewrites import convolutions, movement, pools, ranks
from modelbuild.lowering.rewrites.resizing import resize_by_gather, resizes_alike
from modelbuild.targets.hexagon import rewrites
from modelbuild.targets.hexagon.nnlib import padding_mode, resize_overruns
from modelbuild.targets.hexagon.rewrites import BLOCK, DEEPEST_INPUT, WIDEST_FILTER, varying_axes

RUNTIME = "The Hexagon DSP"
SCALE_SPREAD = 1024  # nnlib goes wrong, with no error, somewhere past 2048
MOST_AVERAGED = 1 << 21  # elements; a larger Mean writes to scratch memory that it has just freed
TABULATED = (*FLOAT_FUNCTIONS, "Elu", "Gelu", "Selu", "Sign", "Softplus", "Softsign")  # looked up, value by value
BILINEAR_COORDINATES = ("asymmetric", "align_corners", "half_pixel")

_BORDER = 4  # the rows and columns around a tensor that depthwise and max-pool kernels can use as padding
_WIDEST_DEPTHWISE = 7
_TALLEST_DEPTHWISE = {(7, 1): 7, (7, 2): 7, (3, 2): 14}  # by width and stride: these kernels keep rows on their stack
_MOST_WINDOW_SUMS = 7 << 20  # bytes, of the 8 MiB of scratch memory that a convolution can count on
_MOST_AVERAGE_PADDING = 64
_MOST_DILUTION = 12  # of a window by its padding. A 3x3 pool in ceil mode reaches 9, in one corner
_MOST_CLASSES = 1 << 16
_NEGLIGIBLE_EPSILON = 1e-6
_TOO_MANY_TERMS = f"more than {MOST_AVERAGED:,} values are averaged into one, which is the DSP's limit"

# These take a tensor as it is held. The layout pass adds some between a node and its FakeQuantize.
MOVES = frozenset({"Identity", "Reshape", "Transpose", "Slice", "Gather", "Tile"})
_FLOAT_KERNELS = MOVES | {"Cast", "Concat", "MatMul", "BatchNormalization", "Softmax", "LogSoftmax"}
_FLOAT_KERNELS |= {"Add", "Sub", "Mul", "Div", "Min", "Max", "ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"}
_FLOAT_KERNELS |= {"Relu", "Clip", "Sigmoid", "Tanh", "Abs", "Neg", "Sign", "Floor", "Ceil", "Round"}
_FLOAT_KERNELS |= {"Reciprocal", "Sqrt", "Exp", "Log"}


def _has_float_kernel(node: Node) -> bool:
    if node.op_type == "Pad":
        return bool(node.attrs["mode"] == "constant")
    return node.op_type in _FLOAT_KERNELS or (node.op_type == "Pow" and bool(node.operands[1].scalar))


QUANTIZATION = QuantizationConfig(
    has_float_kernel=_has_float_kernel,
    per_channel=dict.fromkeys(["Conv", "Gemm"], WeightType(low=1, zero_point=128)),
    scale_spread=SCALE_SPREAD,
    max_multiplier=1,
    fixed_params={"Sigmoid": (1 / 255, 0), "Softmax": (1 / 255, 0), "Tanh": (1 / 127, 127)},
    keeps_params=REARRANGING | SELECTING | {"AveragePool", "Resize", "Relu"},
    saturates=frozenset(
        {"Conv", "ConvTranspose", "Gemm", "MatMul", "Add", "Sub", "Mul", "BatchNormalization"}
        | {"InstanceNormalization", "LayerNormalization"}
    ),
)

# These hold before quantizing, while the graph is channels first.
BEFORE_LAYOUT = LegalizationRules()
BEFORE_LAYOUT.take(
    "FakeQuantize", "Identity", "Cast", "Reshape", "Transpose", "Concat", "Slice", "Tile", "ChannelShuffle"
)
BEFORE_LAYOUT.take("SpaceToDepth", "BatchToSpace", "ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin")
BEFORE_LAYOUT.take("Relu", "Clip", "LeakyRelu", "Abs", "Neg", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "Swish")
BEFORE_LAYOUT.take("Softmax", "LogSoftmax", *TABULATED)


@BEFORE_LAYOUT.guard
def float_images(node: Node) -> Action:
    if "strides" in node.attrs and node.result.rank > 4:
        return "the DSP has no kernels for volumes"
    computed = [value for value in (*node.operands, *node.results) if not value.is_constant]
    other = next((value.element for value in computed if not value.is_float), None)
    if other is None or _keeps_integers_as_floats(node):
        return None
    return f"a tensor has type {other}, expected floats: the DSP has only quantized and float tensors"


def _keeps_integers_as_floats(node: Node) -> bool:
    """Tells whether a node only casts or moves integers, which the app then exchanges as floats."""
    x, y = node.operands[0], node.result
    if node.op_type == "Cast":
        return y.is_float or (x.is_float and y.element.kind != "b")
    if node.op_type not in MOVES | {"Split"} or not all(value.is_constant for value in node.operands[1:]):
        return False
    while earlier := x.made_by(*MOVES):
        x = earlier.operands[0]
    return x.producer is not None or x.element.itemsize <= 2 or not y.is_graph_output()  # a float holds 24 bits


def _known(*weights: Value) -> Action:
    return None if all(weight.is_constant for weight in weights) else "the weights must be known at build time"


@BEFORE_LAYOUT.of("InstanceNormalization", "LayerNormalization")
def normalization(x: Value, scale: Value, shift: Value, *, axis: int = 2, **_: float) -> Action:
    return _TOO_MANY_TERMS if math.prod(x.dims[axis:]) > MOST_AVERAGED else _known(scale, shift)


@BEFORE_LAYOUT.of("BatchNormalization")
def batch_normalization(x: Value, *weights: Value) -> Action:
    return _known(*weights)


@BEFORE_LAYOUT.of("Gemm")
def gemm(x: Value, *weights: Value) -> Action:
    return _known(*weights) or (rewrites.gemm_to_conv if x.dims[1] > DEEPEST_INPUT else None)


@BEFORE_LAYOUT.of("Conv")
def conv(x: Value, weight: Value, bias: Value, *, strides: Shape, pads: Shape, dilations: Shape, group: int) -> Action:
    channels, kernel = x.dims[1], weight.dims[2:]
    is_depthwise = group == channels > 1
    if action := _known(weight, bias):
        return action
    if max(dilations) > 1:
        stays_small = is_depthwise and max(map(extent, kernel, dilations)) <= _WIDEST_DEPTHWISE
        return convolutions.dilation_to_zeros if stays_small or max(strides) > 1 else convolutions.dilation_to_batches
    if group > 1:
        action = _depthwise(weight, strides, group) if is_depthwise else rewrites.without_groups(channels, group)
        if action:
            return action
    elif channels > DEEPEST_INPUT:
        return rewrites.channels_to_rows
    elif _window_sums_size(x.dims, kernel, strides, pads) > _MOST_WINDOW_SUMS:
        return convolutions.pads_to_pad if any(pads) else rewrites.in_halves
    # A kernel fills one row more than its top padding, which must not reach into the tensor before.
    has_room = pads[0] != _BORDER and (not is_depthwise or max(pads) <= _BORDER)
    if kernel[1] > WIDEST_FILTER:
        return convolutions.pads_to_pad if any(pads) else rewrites.columns_to_channels
    return None if has_room and padding_mode(x.dims[2:], kernel, strides, pads) else convolutions.pads_to_pad


def _window_sums_size(dims: Shape, kernel: Shape, strides: Shape, pads: Shape) -> int:
    """Measures a convolution's scratch memory: an int32 for each input column, in each row of its result."""
    rows = (dims[2] + pads[0] + pads[2] - kernel[0]) // strides[0] + 1
    return dims[0] * rows * 4 * BLOCK * math.ceil((dims[3] + pads[1] + pads[3] + 11) / BLOCK)


def takes_pointwise_conv(dims: Shape) -> bool:
    """Tells whether a 1x1 convolution of an NCHW image needs no rewrite."""
    return dims[1] <= DEEPEST_INPUT and _window_sums_size(dims, (1, 1), (1, 1), (0, 0, 0, 0)) <= _MOST_WINDOW_SUMS


def _depthwise(weight: Value, strides: Shape, channels: int) -> Action:
    outputs, _, height, width = weight.dims
    if outputs > channels:
        return convolutions.multiplier_to_gather
    if width > _WIDEST_DEPTHWISE:
        return rewrites.turned if height <= _WIDEST_DEPTHWISE else rewrites.without_groups(channels, channels)
    if strides[1] > 2:
        return rewrites.width_stride_to_slice
    rows, stride = max(height, 2), strides[1]
    widths = [w for w in (3, 5, 7) if w >= width and rows <= _TALLEST_DEPTHWISE.get((w, stride), rows)]
    if not widths:
        return rewrites.without_groups(channels, channels)
    # Two of the six kernels apply the first block's channel scales to every block.
    right = [w for w in widths if channels <= BLOCK or (w, stride) not in ((5, 2), (7, 1))]
    if not right:
        return partial(rewrites.in_slices, BLOCK)
    return None if (rows, right[0]) == (height, width) else partial(rewrites.enlarged_to, (rows, right[0]))


@BEFORE_LAYOUT.of("ConvTranspose")
def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value,
    *,
    strides: Shape,
    pads: Shape,
    dilations: Shape,
    output_padding: Shape,
    group: int,
) -> Action:
    if action := _known(weight, bias):
        return action
    if group > 1:
        return rewrites.without_groups(x.dims[1], group)
    if max(dilations) > 1:
        return convolutions.dilation_to_zeros
    if any(output_padding):
        return convolutions.output_padding_to_zeros
    is_huge = _window_sums_size(x.dims, (1, 1), (1, 1), weight.dims[2:] * 2) > _MOST_WINDOW_SUMS
    if weight.dims[3] > WIDEST_FILTER * strides[1] or x.dims[1] > DEEPEST_INPUT or is_huge:
        return convolutions.transposed_to_conv
    within_kernel = all(crop < span for crop, span in zip(pads, weight.dims[2:] * 2, strict=True))
    return None if within_kernel else convolutions.crops_to_slice


@BEFORE_LAYOUT.of("MatMul")
def matmul(a: Value, b: Value) -> Action:
    if b.is_constant and b.rank == 2:
        return lambda g, x, weight: decompositions.dense(g, x, g.Transpose(weight, perm=(1, 0)))
    return None if a.dims[:-2] == b.dims[:-2] else rewrites.stacks_in_full


@BEFORE_LAYOUT.of("MaxPool")
def max_pool(x: Value, *, kernel_shape: Shape, strides: Shape, pads: Shape, dilations: Shape) -> Action:
    if max(dilations) > 1:
        return pools.max_by_slices
    fits = max(pads) <= _BORDER and padding_mode(x.dims[2:], kernel_shape, strides, pads)
    return None if fits else pools.max_pads_to_pad


@BEFORE_LAYOUT.of("AveragePool")
def average_pool(x: Value, *, kernel_shape: Shape, strides: Shape, pads: Shape, dilations: Shape) -> Action:
    if max(dilations) > 1:
        return pools.average_by_conv
    if all(x.dims[2 + a] + pads[a] + pads[2 + a] < kernel_shape[a] + strides[a] for a in (0, 1)):
        return rewrites.one_window_to_mean  # the pool would take its range from the data, and from stale memory
    fits = max(pads) <= _MOST_AVERAGE_PADDING and padding_mode(x.dims[2:], kernel_shape, strides, pads)
    if fits:
        return None
    # A pool keeps its input's range, in which the average of a window that is mostly zeros gets few steps.
    cells = [
        min(size, span - pads[axis], span - pads[2 + axis])
        for axis, (size, span) in enumerate(zip(x.dims[2:], kernel_shape, strict=True))
    ]
    is_mostly_padding = math.prod(kernel_shape) > _MOST_DILUTION * math.prod(cells)
    return rewrites.average_by_matrices if is_mostly_padding else pools.average_pads_to_pad


@BEFORE_LAYOUT.of("Resize")
def resize(x: Value, **attrs: Any) -> Action:
    if attrs["mode"] == "nearest":
        # At other ratios, which cell is nearest can depend on how nnlib rounds.
        repeats = all(new % old == 0 for old, new in zip(x.dims[2:], attrs["size"], strict=True))
        native = repeats and resizes_alike(x.dims[2:], attrs, mode="nearest", coordinates="asymmetric")
        return None if native else resize_by_gather
    if (coordinates := bilinear_coordinates(x.dims[2:], attrs)) is None:
        return resize_by_gather
    overruns = resize_overruns(
        permuted(x.dims, TO_CHANNELS_LAST), attrs["size"], asymmetric=coordinates == "asymmetric"
    )
    return rewrites.with_one_more_block if overruns else None


def bilinear_coordinates(sizes: Shape, attrs: dict[str, Any]) -> str | None:
    """Returns the mode in which nnlib's bilinear kernel does what a Resize with these attributes does."""
    modes = [mode for mode in BILINEAR_COORDINATES if mode != "align_corners" or min(attrs["size"]) > 1]
    return next((mode for mode in modes if resizes_alike(sizes, attrs, mode="linear", coordinates=mode)), None)


@BEFORE_LAYOUT.of("Add", "Sub", "Mul", "Min", "Max")
def binary(a: Value, b: Value) -> Action:
    size = Value(broadcast(a.dims, b.dims), a.element).size
    return None if size in (a.size, b.size) else rewrites.first_operand_in_full


@BEFORE_LAYOUT.of("Div")
def div(a: Value, b: Value) -> Action:
    return None if a.scalar is not None and a.size == 1 else rewrites.div_by_reciprocal


BEFORE_LAYOUT.rewrite("Where", rewrites.where_by_masks)  # the guard has refused a condition that is computed


@BEFORE_LAYOUT.of("Pow")
def power(a: Value, b: Value) -> Action:
    tabulated = any(value.is_constant and value.size == 1 for value in (a, b))
    return None if tabulated else f"the operands are {a} and {b}, expected one to be a single constant number"


@BEFORE_LAYOUT.of("PRelu")
def prelu(x: Value, slope: Value) -> Action:
    return None if slope.is_constant and len(varying_axes(slope, x.rank)) <= 1 else standard_rewrite("PRelu")


@BEFORE_LAYOUT.of("L2Normalize")
def l2_normalize(x: Value, *, epsilon: float, **_: Any) -> Action:
    return rewrites.l2_by_layer_norm if epsilon <= _NEGLIGIBLE_EPSILON else standard_rewrite("L2Normalize")


@BEFORE_LAYOUT.of("LRN")
def lrn(x: Value, *, size: int, bias: float, alpha: float, beta: float) -> Action:
    return None if size % 2 and bias > 0 and min(alpha, beta) >= 0 else standard_rewrite("LRN")


@BEFORE_LAYOUT.of("Gather")
def gather(x: Value, indices: Value, **_: int) -> Action:
    return None if indices.is_constant else f"the indices {indices.label!r} must be known at build time"


@BEFORE_LAYOUT.of("Pad")
def pad(x: Value, *, mode: str, **_: Any) -> Action:
    return decompositions.pad_by_gather if mode == "edge" else None


@BEFORE_LAYOUT.of("SymmetricPad")
def symmetric_pad(x: Value, *, pads: Shape) -> Action:
    once = all(amount < size for amount, size in zip(pads, x.dims * 2, strict=True))
    return None if once and x.rank <= 4 else standard_rewrite("SymmetricPad")


@BEFORE_LAYOUT.of("DepthToSpace")
def depth_to_space(x: Value, *, mode: str, **_: int) -> Action:
    return None if mode == "DCR" else movement.crd_by_shuffle


@BEFORE_LAYOUT.of("SpaceToBatch")
def space_to_batch(x: Value, *, block: Shape, pads: Shape) -> Action:
    # Where the image is narrower than the block, nnlib leaves some of the padding unwritten.
    return None if x.dims[3] >= block[1] else rewrites.pads_before_blocks


# These hold after the layout pass, which settles what the last axis is. Their rewrites only move quantized values.
AFTER_LAYOUT = LegalizationRules()
AFTER_LAYOUT.take(*BEFORE_LAYOUT.operators)


@AFTER_LAYOUT.guard
def four_axes(node: Node) -> Action:
    indifferent = len(node.operands) == 1 and node.op_type in ("FakeQuantize", "Identity", "Cast", "Relu", "Clip")
    return None if indifferent else ranks.beyond_rank_4(node)


@AFTER_LAYOUT.of("Softmax", "LogSoftmax")
def softmax(x: Value, *, axis: int) -> Action:
    if x.dims[axis] > _MOST_CLASSES:
        return f"there are {x.dims[axis]} classes, expected at most {_MOST_CLASSES}"
    return None if axis == x.rank - 1 else movement.along_last_axis


@AFTER_LAYOUT.of("ReduceMean", "ReduceSum")
def mean(x: Value, *, axes: Shape) -> Action:
    if math.prod(x.dims[axis] for axis in axes) > MOST_AVERAGED:
        return _TOO_MANY_TERMS
    in_one_run = all(axis in axes or x.dims[axis] == 1 for axis in range(axes[0], axes[-1]))
    return None if in_one_run else rewrites.reduced_axes_last


@AFTER_LAYOUT.of("PRelu")
def prelu_on_depth(x: Value, slope: Value) -> Action:
    return None if varying_axes(slope, x.rank) in ([], [x.rank - 1]) else rewrites.slopes_last
