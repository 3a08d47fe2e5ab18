"""The numbers that a tensor stands for. A quantized tensor stands for real numbers, which are held as floats."""

import math
from collections.abc import Sequence

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import require
from modelbuild.formats.tflite.model import ABSENT, NUMPY_TYPES, Operator, Tensor
from modelbuild.formats.tflite.reading import item
from modelbuild.frontends.tflite.sparsity import positions
from modelbuild.graph import Builder, QuantParams, Value
from modelbuild.graph.encoding import Encoding
from modelbuild.graph.shapes import shown

ONE_STEP_LAYERS = ("LSTM", "RNN", "SVDF")
SEQUENCE_LAYERS = tuple(f"{way}DIRECTIONAL_SEQUENCE_{cell}" for way in ("UNI", "BI") for cell in ("LSTM", "RNN"))
# With a float result and integer weights, these are "hybrid". The products round their input to 8 bits on each run.
_HYBRID = (
    *("BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "EMBEDDING_LOOKUP", "FULLY_CONNECTED", "TRANSPOSE_CONV"),
    *ONE_STEP_LAYERS,
    *SEQUENCE_LAYERS,
)
_PACKED_BITS = {"INT2": 2, "INT4": 4, "UINT4": 4}
_MOST_AXES = 32  # NumPy's limit, in some functions


def is_quantized(tensor: Tensor) -> bool:
    """Tells whether a tensor's integers stand for real numbers. Old converters left a scale of 0 on plain ones."""
    given = tensor.quantization
    return given is not None and "INT" in tensor.type and bool(given.details or given.scale.tobytes().strip(b"\0"))


def element(tensor: Tensor) -> str:
    """Returns the type of the numbers that a tensor stands for, as NumPy names it."""
    return "float32" if is_quantized(tensor) else tensor.type.lower()


def is_zero(tensor: Tensor) -> bool:
    """Tells whether a tensor is a constant that holds only zeros."""
    return tensor.data is not None and constant(tensor).scalar == 0


def hybrid_weights(operator: Operator, tensors: Sequence[Tensor]) -> list[int]:
    """Returns the indices of the quantized weights of a layer that computes in float."""
    if operator.name not in _HYBRID or not all(tensors[index].type == "FLOAT32" for index in operator.outputs):
        return []
    return [index for index in operator.inputs if index != ABSENT and is_quantized(tensors[index])]


def stored(tensor: Tensor) -> Array:
    """Returns a constant's values in its dense shape. Those of fewer than 8 bits are held in 8."""
    dims = tensor.shape
    require(len(dims) <= _MOST_AXES and min(dims, default=0) >= 0, f"{shown(dims)} is not the shape of a constant")
    if tensor.sparsity is None:
        return _values(tensor, math.prod(dims)).reshape(dims)
    places = positions(dims, tensor.sparsity)
    values = _values(tensor, len(places))
    dense = np.zeros(dims, values.dtype)
    dense.ravel()[places] = values
    return dense


def params(tensor: Tensor) -> QuantParams:
    """Returns the scales and zero points of a quantized tensor."""
    given = tensor.quantization
    assert given is not None
    require(not given.details, "the tensor's quantization scheme is not supported")
    scale, zero_point = given.scale, given.zero_point if given.zero_point.size else np.zeros(1, np.int64)
    held = _held_type(tensor)
    require(np.isfinite(scale).all() and (scale >= 0).all(), "a scale is negative or not finite")
    require((zero_point.astype(held) == zero_point).all(), f"a zero point is outside the range of {held}")
    if scale.size == 1:
        return QuantParams(scale.reshape(()), zero_point[:1].astype(held).reshape(()))
    axis = given.axis
    fits = 0 <= axis < len(tensor.shape) and scale.size == tensor.shape[axis] and zero_point.size in (1, scale.size)
    require(fits, f"{scale.size} scales do not fit axis {axis} of {shown(tensor.shape)}, or their zero points")
    return QuantParams(scale, np.broadcast_to(zero_point, scale.shape).astype(held), axis)


def constant(tensor: Tensor) -> Value:
    """Returns a constant, with its quantization parameters if it has 8 bits or fewer."""
    values = stored(tensor)
    if not is_quantized(tensor):
        return Builder.constant(values)
    found = params(tensor)
    is_kept = values.itemsize == 1 and found.scale.all()
    with np.errstate(over="ignore"):
        return Builder.constant(found.dequantize(values), quant_params=found if is_kept else None)


def narrow_weight(tensor: Tensor, tensors: Sequence[Tensor], *, dynamic: bool) -> Value:
    """Returns a quantized constant that a float operator reads, and records how narrow it came."""
    assert tensor.quantization is not None
    values, details = stored(tensor), tensor.quantization.details
    if values.itemsize > 1:
        return constant(tensor)
    kind = tensor.type.lower().replace("int2", "int4")
    if details and details.name:  # each block has its own scale, and these are tensors
        block, dims = details.fields["block_size"], tensor.shape
        blocks = details.fields["block_shape"] or (*[1] * (len(dims) - 1), block)
        require(len(blocks) == len(dims) and min(blocks) > 0, f"blocks of {shown(blocks)} do not fit {shown(dims)}")
        counts = [-(-size // length) for size, length in zip(dims, blocks, strict=True)]
        scale, zero_point = (
            np.zeros(counts) if index == ABSENT else stored(item(tensors, index, "tensor")).ravel()
            for index in (details.fields["scales"], details.fields["zero_points"])
        )
        require(scale.any() and scale.size == zero_point.size == math.prod(counts), f"expected {shown(counts)} scales")
        scale, zero_point = scale.reshape(counts), zero_point.reshape(counts)
    else:
        found, blocks = params(tensor), ()
        spread = [-1 if axis == found.axis else 1 for axis in range(values.ndim)]
        scale, zero_point = found.scale.reshape(spread), found.zero_point.reshape(spread)
    with np.errstate(all="ignore"):
        return Builder.decoded(
            values, Encoding.of(kind, values.shape, scale, zero_point, blocks=blocks, dynamic=dynamic)
        )


def rounded(g: Builder, x: Value, tensor: Tensor) -> Value:
    """Rounds an operator's result as its tensor does. The core graph moves signed types up to unsigned ones."""
    if not is_quantized(tensor) or tensor.type in ("INT32", "INT64"):  # sums, whose steps are too fine to matter
        return x
    found, held = params(tensor), _held_type(tensor)
    if x.is_constant:
        fits = found.scale.all() and (found.axis is None or x.dims == tensor.shape)
        require(fits, "the scales do not fit the result")
        return g.constant(found.fake_quantize(x.array), quant_params=found if held.itemsize == 1 else None)
    require(found.axis is None, "activations with a scale for each channel are not supported")
    if bits := _PACKED_BITS.get(tensor.type):
        lowest = 0 if held.kind == "u" else -(2 ** (bits - 1))
        low, high = found.dequantize(np.array([lowest, lowest + 2**bits - 1]))
        x = g.Clip(x, low=low, high=high)
    wanted: dict[str, object] = {"scale": float(found.scale), "zero_point": int(found.zero_point) - np.iinfo(held).min}
    wanted |= {} if held.itemsize == 1 else {"element": f"uint{8 * held.itemsize}"}
    return x if (earlier := x.made_by("FakeQuantize")) and earlier.attrs == wanted else g.FakeQuantize(x, **wanted)


def _held_type(tensor: Tensor) -> np.dtype[np.integer]:
    name = tensor.type[:-1] + "8" if tensor.type in _PACKED_BITS else tensor.type
    require(name in NUMPY_TYPES, f"tensors of type {tensor.type} are not supported")
    return NUMPY_TYPES[name]


def _values(tensor: Tensor, count: int) -> Array:
    """Returns the values in a tensor's buffer, which must hold `count` of them."""
    data = np.empty(0, np.uint8) if tensor.data is None else tensor.data
    held = np.dtype(np.uint16) if tensor.type == "BFLOAT16" else _held_type(tensor)
    bits = _PACKED_BITS.get(tensor.type, 8 * held.itemsize)
    size = -(-count * bits // 8)
    require(size <= data.size, f"the data has {data.size:,} bytes, expected {size:,} for {count:,} of {tensor.type}")
    if bits < 8:  # lowest bits first. Each is moved to the top of its byte, so that shifting back restores its sign.
        raised = data[:size, None] << np.array(range(8 - bits, -1, -bits), np.uint8)
        return np.asarray(raised.view(held).ravel()[:count] >> (8 - bits))
    values = data[:size].view(held)
    if tensor.type == "BFLOAT16":
        return (values.astype(np.uint32) << 16).view(np.float32)
    return data[:size] != 0 if tensor.type == "BOOL" else values
