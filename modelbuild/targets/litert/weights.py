"""The tensors that float operators read for their constants, each as narrow as its encoding and the runtime allow."""

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.formats.tflite.flatbuffer import Member
from modelbuild.formats.tflite.model import ABSENT, Quantization
from modelbuild.graph import Encoding, Value
from modelbuild.lowering.narrow_weights import encoding_of
from modelbuild.lowering.stored import FEWEST_BYTES
from modelbuild.targets.litert.emitter.subgraph import OperatorDef, SubgraphBuilder, TensorDef
from modelbuild.targets.litert.weights_forms import as_rows, gains_from_integers, has_block_kernel, is_plain, symmetric

# The operators that take integer weights as their second input and give floats, with the axis that has the scales.
_HYBRID = {"FULLY_CONNECTED": 0, "CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "EMBEDDING_LOOKUP": 0}
_FILTERED = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")


def tensor_for(net: SubgraphBuilder, constant: Value, operator: OperatorDef, position: int) -> TensorDef:
    """Returns the tensor for a constant that is already in the operator's layout."""
    encoding = encoding_of(constant)
    if encoding is None or constant.array.nbytes < FEWEST_BYTES:
        return net.constant(constant.array)
    is_hybrid = position == 1 and operator.name in _HYBRID and _prefers_integers(net, encoding, operator)
    if is_hybrid and (weights := _hybrid(net, constant, encoding, operator.name)):
        return weights
    if not is_plain(encoding) or (net.options.gpu and not _gpu_dequantizes(encoding, operator, position)):
        return net.constant(constant.array)
    return net.append("DEQUANTIZE", [_stored(net, constant, encoding)], [net.tensor(constant.dims, np.float32)])[0]


def lookup_table(x: Value, axis: int) -> Value | None:
    """Returns the operand of a Gather as a matrix, if EMBEDDING_LOOKUP takes that narrow."""
    table = as_rows(x, axis) if x.is_constant and x.array.nbytes >= FEWEST_BYTES else None
    return table if table and (encoding := encoding_of(table)) and symmetric(table, encoding, 0) else None


def in_blocks(scales: int, block_size: int) -> Quantization:
    """Describes symmetric blocks, whose scales are the tensor at that index."""
    details = Member("BlockwiseQuantization", {"scales": scales, "zero_points": ABSENT, "block_size": block_size})
    return Quantization(np.zeros(0, np.float32), np.zeros(0, np.int64), details=details)


def _prefers_integers(net: SubgraphBuilder, encoding: Encoding, operator: OperatorDef) -> bool:
    if operator.name == "EMBEDDING_LOOKUP":
        return True
    return encoding.dynamic and (net.options.gpu or gains_from_integers(operator.node))


def _gpu_dequantizes(encoding: Encoding, operator: OperatorDef, position: int) -> bool:
    """It refuses DEQUANTIZE for most operands, and gets int8 filters with groups wrong."""
    if encoding.element == "float16":
        return position == 1 and operator.name in (*_FILTERED, "FULLY_CONNECTED")
    has_groups = operator.name == "CONV_2D" and operator.node.attrs["group"] > 1
    return position == 1 and operator.name in _FILTERED and not has_groups


def _hybrid(net: SubgraphBuilder, weight: Value, encoding: Encoding, name: str) -> TensorDef | None:
    """Returns weights that the operator reads as integers, if they have a form that it takes."""
    axis, is_matrix = _HYBRID[name], weight.rank == 2
    is_centred = encoding.element == "int4" and not encoding.zero_point.any() and encoding.scale.min() > 0
    if name == "FULLY_CONNECTED" and is_centred and has_block_kernel(weight, encoding):
        tensor = _in_int4(net.constant(encoding.encode(weight.array)))
        tensor.block_scales = net.constant(encoding.scale, np.float16)
        return tensor
    if (form := symmetric(weight, encoding, axis)) is None:
        return None
    steps, scale = form
    # The kernels of convolutions assume a scale for each channel.
    scale = scale if is_matrix else np.broadcast_to(scale, weight.dims[axis])
    tensor = net.constant(steps, quantization=Quantization(scale, np.zeros(scale.shape, np.int64), axis))
    fits_int4 = encoding.bits == 4 and is_matrix and not weight.dims[1] % 2 and -8 <= steps.min() <= steps.max() < 8
    return _in_int4(tensor) if fits_int4 else tensor


def _stored(net: SubgraphBuilder, constant: Value, encoding: Encoding) -> TensorDef:
    """Returns float16 or int8, which are the types that XNNPACK widens as it loads."""
    stored = encoding.encode(constant.array)
    if encoding.element == "float16":
        return net.constant(stored)
    shift, (axis, *_) = 128 * (stored.dtype == np.uint8), (*encoding.axes, 0)
    quantization = Quantization(encoding.scale.ravel(), encoding.zero_point.ravel().astype(np.int64) - shift, axis)
    return net.constant((stored ^ shift).view(np.int8), quantization=quantization)


def _in_int4(tensor: TensorDef) -> TensorDef:
    assert tensor.data is not None
    nibbles: Array = tensor.data.ravel().view(np.uint8) & 15
    tensor.type, tensor.data = "INT4", nibbles[::2] | nibbles[1::2] << 4
    return tensor
