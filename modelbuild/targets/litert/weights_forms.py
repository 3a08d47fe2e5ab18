"""Which encodings LiteRT's kernels take, and on which processor."""

import math

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.graph import Builder, Encoding, Node, Value

_LARGEST_INT8 = 127
_BLOCK_MULTIPLE = 32
_HALF_SCALES = (2.0**-10, float(np.finfo(np.float16).max))  # for the largest, so that the others keep enough digits
# XNNPACK quantizes a convolution's input in a pass of its own, which pays off from so many products for each element.
_LEAST_REUSE, _LEAST_DEPTH = 128, 64


def is_plain(encoding: Encoding) -> bool:
    """Tells whether one DEQUANTIZE widens the constant. XNNPACK runs that once, as the model loads."""
    if encoding.element == "float16":
        return bool((encoding.scale == 1).all())
    return len(encoding.axes) <= 1 and max(encoding.blocks, default=1) == 1


def symmetric(constant: Value, encoding: Encoding, axis: int) -> tuple[Array, Array] | None:
    """Returns a constant as int8 with no zero point and positive scales along `axis`, if it has that form."""
    if encoding.bits > 8 or not is_plain(encoding) or encoding.axes not in ((), (axis,)):
        return None
    scale = np.where(encoding.scale, abs(encoding.scale), np.float32(1))
    steps = np.rint(constant.array / scale)
    return (steps.astype(np.int8), scale.ravel()) if max(steps.max(), -steps.min()) <= _LARGEST_INT8 else None


def has_block_kernel(weight: Value, encoding: Encoding) -> bool:
    """Tells whether FULLY_CONNECTED takes these blocks of 4 bits, with their scales rounded to float16."""
    block, largest = encoding.blocks[-1], abs(encoding.scale).max()
    fits = encoding.bits == 4 and encoding.blocks[:-1] == (1,) and not block % _BLOCK_MULTIPLE
    return bool(fits and not weight.dims[1] % block and _HALF_SCALES[0] <= largest <= _HALF_SCALES[1])


def as_rows(table: Value, axis: int) -> Value | None:
    """Returns a constant as a matrix with a row for each index along `axis`, if only ones come before that."""
    rows = table.dims[axis]
    return Builder().Reshape(table, shape=(rows, table.size // rows)) if math.prod(table.dims[:axis]) == 1 else None


def gains_from_integers(layer: Node) -> bool:
    """Tells whether XNNPACK runs a layer faster with its input quantized at run time."""
    if layer.op_type != "Conv":
        return layer.op_type == "Gemm"
    x, weight, _ = layer.operands
    depth = weight.size // weight.dims[0]
    return weight.dims[1] > 1 and depth >= _LEAST_DEPTH and layer.result.size / x.size * depth >= _LEAST_REUSE
