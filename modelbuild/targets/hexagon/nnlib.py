"""What a Hexagon graph file means: nnlib's operators, the order of their inputs, its ranges and its padding modes."""

import math
from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from modelbuild.base.arrays import Shape

INPUT = "QuantizeINPUT_f_to_8"
OUTPUT = "DequantizeOUTPUT_8tof"
FLOAT_INPUT, FLOAT_OUTPUT = "INPUT", "OUTPUT"  # these copy all that MACE hands over, and quantize nothing
# The edges of one input or output. MACE passes a minimum, a maximum and a flag after each tensor.
EDGES_PER_TENSOR = {INPUT: 3, OUTPUT: 3, FLOAT_INPUT: 4, FLOAT_OUTPUT: 4}
CONCAT = "QuantizedConcat_8"
INSTANCE_NORM_EPSILON = 1e-5  # built into InstanceNorm_f

_SUPERNODE = "x w x.range w.range stride bias bias.range out.range | scales"
_BINARY = "a b a.range b.range | out.range"
_UNARY = "x x.range"
_POOL = "x x.range window stride"
_RESIZE = "x size x.range | align_corners | half_pixel"

# Each operator's inputs in order. A tensor's values and the two ends of its range travel on separate edges, for which
# `x.range` is short. Inputs after a bar may be left out, and a starred input is repeated for each tensor of a list.
_SIGNATURES = {
    "Supernode_8x8p32to8": _SUPERNODE,
    "Supernode_8x8p8to8": _SUPERNODE,
    "DepthwiseSupernode_8x8p32to8": _SUPERNODE,
    "DepthwiseSupernode_8x8p8to8": _SUPERNODE,
    "QuantizedTransposeConv2d_8x8p32to8": "x w x.range w.range crops stride bias bias.range out.range",
    "QuantizedGroupedConv2d_8x8p32to8": "x w bias x.range w.range bias.range stride groups out.range",
    "QuantizedDilatedConv2d_8x8p32to8": "x w bias x.range w.range bias.range stride dilation out.range",
    "SuperFC_8x8p32to8": "x w x.range w.range bias bias.range out.range",
    "QuantizedBatchNorm_8x8p32to8": "x w x.range w.range bias bias.range out.range",
    "QuantizedBatchNorm_8x8p8to8": "x w x.range w.range bias bias.range out.range",
    "QuantizedAdd_8p8to8": _BINARY,
    "QuantizedSub_8p8to8": _BINARY,
    "QuantizedMul_8x8to8": _BINARY,
    "QuantizedDiv_8": _BINARY,
    "QuantizedMinimum_8": _BINARY,
    "QuantizedMaximum_8": _BINARY,
    "QuantizedRelu_8": _UNARY,
    "QuantizedReluX_8": "x x.range high",
    "QuantizedClamp_8": "x x.range low high",
    "QuantizedPRelu_8": "x x.range slopes",
    "QuantizedPRelu_8_V2": "x x.range slopes slopes.range out.range",
    "QuantizedHardSwish_8": "x x.range out.range",
    "QuantizedSigmoid_8": _UNARY,
    "QuantizedTanh_8": _UNARY,
    "QuantizedSqrt_8": _UNARY,
    "QuantizedRecip_8": _UNARY,
    "QuantizedSoftmax_8": "x x.range | beta",
    "QuantizedInstanceNorm_8": _UNARY,
    "Requantize_8to8": "x x.range out.range",
    "CastUInt8ToInt32": "values",
    "Gather_8": "indices table table.range axis rank",
    "QuantizedMaxPool_8": _POOL,
    "QuantizedAvgPool_8": _POOL,
    "QuantizedMean_8": "x x.range axes | out.range",
    "QuantizedMin_8": "x x.range axes",
    "QuantizedMax_8": "x x.range axes",
    "QuantizedResizeBilinear_8": _RESIZE,
    "ResizeNearestNeighbor_8": _RESIZE,
    CONCAT: "axis *xs *xs.min *xs.max",
    "QuantizedSplit_8": "axis x x.range",
    "QuantizedReshape": "x shape x.range",
    "Transpose_8": "x perm x.range",
    "QuantizedChannelShuffle_8": "groups x x.range",
    "QuantizedTile_8": "x repeats x.range",
    "QuantizedPad_8": "x x.range pads | value",
    "MirrorPad_8": "x pads x.range",
    "QuantizedSlice_8": "x begin size x.range",
    "QuantizedStridedSlice_8": "x begin end strides begin_mask end_mask shrink_mask x.range",
    "SpaceToBatchND_8": "x block pads x.range",
    "BatchToSpaceND_8": "x block crops x.range",
    "SpaceToDepth_8": "x block x.range",
    "DepthToSpace_8": "x block x.range",
    "QuantizedConv2d_8x8to32": "x w x.range w.range stride",
    "QuantizedDepthwiseConv2d_8x8to32": "x w x.range w.range stride",
    "QuantizedBatchMatMul_8x8to32": "a b a.range b.range",
    "QuantizedBiasAdd_8p8to32": "x bias x.range bias.range",
    "QuantizedBiasAdd_32p32to32": "x bias x.range bias.range",
    "RequantizationRange_32": _UNARY,
    "Requantize_32to8": "x x.range out.range",
    "QuantizeDownAndShrinkRange_32to8": _UNARY,
    "Dequantize": _UNARY,
    "Quantize": "x out.range",
    "AutoQuantize": "x",
    **dict.fromkeys(("Add_f", "Sub_f", "Mul_f", "Minimum_f", "Maximum_f", "MatMul_f"), "a b"),
    **dict.fromkeys(("Abs_f", "Neg_f", "Floor_f", "Ceil_f", "Round_f", "Sigmoid_f", "Tanh_f"), "x"),
    **dict.fromkeys(("Softmax_f", "LogSoftmax_f", "InstanceNorm_f", "CastFloat32ToInt32", "CastInt32ToFloat32"), "x"),
    **dict.fromkeys(("Sum_f", "Max_f", "Min_f"), "x axes"),
    "Clamp_f": "x low high",
    "LRN_f": "x window bias alpha beta",
    "Concat_f": "axis *xs",
    "Gather_f": "indices table axis rank",
    "Reshape": "x shape",
    "StridedSlice_f": "x begin end strides begin_mask end_mask shrink_mask",
    "Transpose_f": "x perm",
}


class InputSlot(NamedTuple):
    """One input of an operator: the quantized or plain value of an operand, or one end of its range."""

    operand: str
    part: str  # "", "min" or "max"
    item: int | None = None  # its place, where the operand is a list


@cache
def forms(operator: str, items: int) -> Sequence[Sequence[InputSlot]]:
    """Returns an operator's possible input lists, shortest first. `items` is the length of any list operand."""
    found: list[list[InputSlot]] = [[]]
    for word in _SIGNATURES[operator].split():
        operand, _, part = word.lstrip("*").partition(".")
        if word == "|":
            found.append(list(found[-1]))
        elif word.startswith("*"):
            found[-1] += [InputSlot(operand, part, item) for item in range(items)]
        else:
            found[-1] += [InputSlot(operand, end) for end in (("min", "max") if part == "range" else (part,))]
    return found


class Range(NamedTuple):
    """The floats that the lowest and the highest quantized value stand for."""

    min: float
    max: float

    @property
    def scale(self) -> float:
        return (self.max - self.min) / 255

    @property
    def zero_point(self) -> int:
        """The quantized value that stands for zero."""
        return min(max(int(0.5 - self.min / self.scale), 0), 255) if self.scale else 0


class NnlibPadding(IntEnum):
    """One mode covers both axes of a window. These are not the numbers of MACE's own `padding` argument."""

    NA = 0
    SAME = 1
    VALID = 2
    MIRROR_REFLECT = 3
    MIRROR_SYMMETRIC = 4
    SAME_CAFFE = 5

    def pads(self, sizes: Sequence[int], kernel: Sequence[int], strides: Sequence[int]) -> Shape:
        """Returns what the mode adds to an image: top, left, bottom, right."""
        if self is NnlibPadding.VALID:
            return (0, 0, 0, 0)
        before, after = [], []
        for size, span, stride in zip(sizes, kernel, strides, strict=True):
            count = size // stride if self is NnlibPadding.NA else -(-size // stride)
            total = max((count - 1) * stride + span - size, 0)
            before.append((total + (self is NnlibPadding.SAME_CAFFE)) // 2)
            after.append((count - 1) * stride + span - size - before[-1])
        return (*before, *after)


def four_dimensional(shape: Sequence[int]) -> Shape:
    """Returns a shape as nnlib holds it: batch, height, width, depth."""
    return (*[1] * (4 - len(shape)), *shape)


def tiles_wrongly(shape: Shape, repeats: Sequence[int]) -> bool:
    """Tile may be wrong past its first 64 bytes, if it repeats a short run by a count that is not a power of two."""
    return any(
        math.prod(shape[axis:]) in (1, 2, 4, 8) and times.bit_count() > 1 and math.prod((*shape, *repeats[axis:])) > 64
        for axis, times in enumerate(repeats)
    )


def padding_mode(
    sizes: Sequence[int], kernel: Sequence[int], strides: Sequence[int], pads: Sequence[int]
) -> NnlibPadding | None:
    """Returns a mode that gives both the same start and the same number of windows, on both axes."""

    def placement(amounts: Sequence[int]) -> list[tuple[int, int]]:
        return [
            (amounts[axis], (sizes[axis] + amounts[axis] + amounts[2 + axis] - kernel[axis]) // strides[axis])
            for axis in (0, 1)
        ]

    modes = (NnlibPadding.VALID, NnlibPadding.SAME, NnlibPadding.SAME_CAFFE)
    return next((mode for mode in modes if placement(mode.pads(sizes, kernel, strides)) == placement(pads)), None)


def resize_overruns(image: Shape, size: Shape, *, asymmetric: bool) -> bool:
    """Tells whether the bilinear kernel writes past its result, for an NHWC image.

    It takes the blocks of 32 channels in pairs, and counts half a pair too many for each image if none is left over.
    """
    batch, height, width, depth = image
    has_own_kernel = size == (height, width) or (asymmetric and size == (2 * height, 2 * width))
    return batch != 1 and math.ceil(depth / 32) % 2 == 0 and not has_own_kernel
