"""Keeping the margin of tensors that nnlib holds in blocks of 32 channels.

Such a tensor has four spare cells on its left, top and bottom. A depthwise convolution uses some up, a few operators
leave none around a single row or column, and elementwise ones pass on what they find. Several kernels assume all four,
and fail or return wrong numbers with fewer.
"""

from modelbuild.base.arrays import Shape
from modelbuild.targets.hexagon import nnlib
from modelbuild.targets.hexagon.nnlib import NnlibPadding

_PASS_IT_ON = frozenset(
    {"QuantizedAdd_8p8to8", "QuantizedSub_8p8to8", "QuantizedMul_8x8to8", "Requantize_8to8"}
    | {"QuantizedSigmoid_8", "QuantizedTanh_8", "QuantizedHardSwish_8"}
)
_THRIFTY = frozenset(
    {nnlib.CONCAT, "QuantizedAvgPool_8", "QuantizedTransposeConv2d_8x8p32to8"}
    | {"SpaceToBatchND_8", "BatchToSpaceND_8", "DepthToSpace_8"}
)
_WITHOUT_BLOCKS = frozenset(
    {"QuantizedClamp_8", "QuantizedMean_8", "QuantizedReshape", "Transpose_8", "Gather_8"}
    | {"QuantizedSlice_8", "QuantizedStridedSlice_8"}
)


def needs_full_margin(operator: str, padding: NnlibPadding) -> bool:
    """Tells whether an operator needs the margin, as all do that are not known to do without."""
    is_unpadded_convolution = operator == "Supernode_8x8p32to8" and padding == NnlibPadding.VALID
    return not (is_unpadded_convolution or operator in _PASS_IT_ON | _WITHOUT_BLOCKS | {nnlib.CONCAT})


def leaves_full_margin(operator: str, result: Shape, inputs_have_it: bool) -> bool:
    if operator in _THRIFTY:
        return 1 not in result[1:3]
    return inputs_have_it if operator in _PASS_IT_ON else operator != "DepthwiseSupernode_8x8p32to8"
