"""The estimated packets that an operator takes on nnlib for v60. `docs/performance.md` says how they were fitted.

Most vector kernels work on the d32 layout, which holds a pixel in blocks of 32 channels. The library converts a tensor
wherever it passes between such a kernel and one that takes plain arrays.
"""

import math
from typing import NamedTuple

from modelbuild.base.arrays import Shape
from modelbuild.targets.hexagon import nnlib

UNIT = "packets"

_START = 700  # of any operator
_CONVERSION = 2.0  # for each block, to or from d32
_CONVOLUTIONS = (
    *("Supernode_8x8p32to8", "Supernode_8x8p8to8", "DepthwiseSupernode_8x8p32to8", "DepthwiseSupernode_8x8p8to8"),
    *("QuantizedTransposeConv2d_8x8p32to8", "QuantizedGroupedConv2d_8x8p32to8", "QuantizedDilatedConv2d_8x8p32to8"),
)
# For each block of the larger of an operator's input and result.
_IN_D32 = {
    "QuantizedSplit_8": 1.2,
    "QuantizedChannelShuffle_8": 1.5,
    "QuantizedMaxPool_8": 1.5,
    "QuantizedAvgPool_8": 8.0,
    "QuantizedPRelu_8_V2": 9.0,
    "QuantizedResizeBilinear_8": 5.0,
    "QuantizedHardSwish_8": 2.2,
    "QuantizedMul_8x8to8": 1.9,
}
# These work in whichever layout their input has. The figures are for d32, and a plain array counts as full blocks,
# unless the next table has it.
_IN_EITHER = {
    nnlib.CONCAT: 2.2,
    "QuantizedAdd_8p8to8": 1.7,
    "QuantizedSub_8p8to8": 1.7,
    "QuantizedPad_8": 3.0,
    "QuantizedSigmoid_8": 1.5,
    "QuantizedTanh_8": 1.5,
    "QuantizedSoftmax_8": 13.0,
    "Requantize_8to8": 1.8,
    "SpaceToBatchND_8": 3.0,
    "BatchToSpaceND_8": 1.4,
}
# For each element of the larger of an operator's input and result.
_PLAIN = {
    nnlib.INPUT: 0.16,
    "QuantizedReshape": 0.01,
    "QuantizedClamp_8": 0.01,
    "QuantizedPad_8": 0.4,
    "MirrorPad_8": 1.4,
    "QuantizedMean_8": 0.25,
    "SpaceToBatchND_8": 1.5,
    "BatchToSpaceND_8": 0.4,
    "ResizeNearestNeighbor_8": 1.3,
    "InstanceNorm_f": 10.0,
    **dict.fromkeys(("Sigmoid_f", "Tanh_f", "Softmax_f", "LogSoftmax_f", "LRN_f"), 250.0),
}
_OTHER_FLOAT, _OTHER_QUANTIZED = 2.6, 0.15


class Step(NamedTuple):
    """An operator, with what its cost depends on."""

    operator: str
    x: Shape  # its first tensor
    result: Shape
    filter: Shape = ()
    perm: Shape = ()

    def is_in_d32(self, input_is: bool) -> bool:
        if self.operator == "DepthToSpace_8":
            block, depth = self.result[2] // self.x[2], self.result[3]
            return (depth % 32 == 0 and block in (1, 2, 3, 4, 8)) or (depth, block) == (16, 2)
        return self.operator in _CONVOLUTIONS or self.operator in _IN_D32 or (input_is and self.operator in _IN_EITHER)

    def packets(self, in_d32: bool) -> int:
        """Estimates the operator alone, without conversions."""
        return round(_START + (self._in_blocks() if in_d32 else self._in_arrays()))

    def _in_blocks(self) -> float:
        if self.operator == "QuantizedSplit_8":
            return self.x[3] // self.result[3] * (100 + _IN_D32[self.operator] * _blocks(self.result))
        if self.operator not in _CONVOLUTIONS:
            return (_IN_D32 | _IN_EITHER).get(self.operator, 0.5) * max(_blocks(self.x), _blocks(self.result))
        if "Depthwise" in self.operator:
            return 2400 + _blocks(self.result) * (1.0 + 0.85 * math.prod(self.filter[:2]))
        if "TransposeConv" in self.operator:  # a convolution with a filter for each place in a stride, then a shuffle
            cells = math.prod(self.filter[1:3]) * math.prod(self.x[1:3]) / math.prod(self.result[1:3])
        else:
            cells = math.prod(self.filter[:2])
        return 700 + _blocks(self.result) * (5.8 + 4.5 * cells * math.ceil(self.x[3] / 32))

    def _in_arrays(self) -> float:
        size, made = max(math.prod(self.x), math.prod(self.result)), math.prod(self.result)
        changed = [0, 0, *(axis for axis in range(4) if self.x[axis] != self.result[axis])]
        match self.operator:
            case "QuantizedStridedSlice_8":
                return made / self.result[3] * 14 + made * 0.8
            case "QuantizedSlice_8":  # a job copies the runs along the last two axes that are cut
                jobs, runs = (math.prod(self.result[:axis]) for axis in changed[-2:])
                return (jobs - 1) * 400 + runs * 2.5 + made * 0.025
            case "Gather_8":
                run = math.prod(self.result[changed[-1] + 1 :]) if self.x != self.result else 1
                return made * 3.3 if run == 1 else made / run * 14 + made * 0.025
            case "DepthToSpace_8":
                return math.prod(self.x[:3]) * (self.result[1] // self.x[1]) * 37 + made * 0.025
            case "Transpose_8":
                return self._transposition()
            case operator if operator in _IN_EITHER and operator not in _PLAIN:
                return _IN_EITHER[operator] * size / 32
            case operator:
                return size * _PLAIN.get(operator, _OTHER_FLOAT if operator.endswith("_f") else _OTHER_QUANTIZED)

    def _transposition(self) -> float:
        """Counts the runs of bytes that stay together. A short run moves in words, if a few of one size make it up."""
        last = max((place for place, axis in enumerate(self.perm[:4]) if place != axis), default=0)
        run = math.prod(self.x[last + 1 :])
        runs = math.prod(self.x) / run
        if self.x[last] == 2 and run.bit_count() == 1:  # a vector instruction deals these out
            return runs * run * 0.04
        words = run // math.gcd(run, 8)
        return runs * (1.4 * words if words <= 3 else 24 if run < 32 else 6 + run * 0.06)


def conversion(shape: Shape) -> int:
    """Estimates the packets that bring a tensor into the d32 layout, or out of it."""
    return round(_START + _CONVERSION * _blocks(shape))


def _blocks(shape: Shape) -> int:
    batch, height, width, depth = shape
    return batch * height * (width + -width % 4) * math.ceil(depth / 32)
