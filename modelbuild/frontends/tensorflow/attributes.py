"""TensorFlow's attribute values as Python values, and tensors as arrays."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import ModelError
from modelbuild.base.limits import MAX_FOLDED_BYTES
from modelbuild.frontends.tensorflow.files import MESSAGES, Message

PartialShape: TypeAlias = tuple[int | None, ...] | None  # None for a size, or a rank, that is not known

_DATA_TYPE = MESSAGES["TensorProto"].DESCRIPTOR.fields_by_name["dtype"].enum_type
_REFERENCE_OFFSET = 100  # DT_FLOAT_REF is DT_FLOAT + 100
_NUMPY_NAMES = {"float": "float32", "double": "float64", "half": "float16"}
_ELEMENT_FIELDS = {
    "bfloat16": "half_val",
    "bool": "bool_val",
    "complex64": "scomplex_val",
    "float16": "half_val",
    "float32": "float_val",
    "float64": "double_val",
    "int8": "int_val",
    "int16": "int_val",
    "int32": "int_val",
    "int64": "int64_val",
    "uint8": "int_val",
    "uint16": "int_val",
    "uint32": "uint32_val",
    "uint64": "uint64_val",
}


@cache
def type_name(code: int) -> str:
    """Returns a DataType as NumPy would name it; TensorFlow's own types keep their names, such as "string"."""
    name = _DATA_TYPE.values_by_number[code % _REFERENCE_OFFSET].name.removeprefix("DT_").lower()
    return _NUMPY_NAMES.get(name, str(name))


def type_code(name: str) -> int:
    """Returns the DataType that `type_name` calls so."""
    return next(int(code) for code in sorted(_DATA_TYPE.values_by_number) if type_name(code) == name)


def decode_shape(shape: Message) -> PartialShape:
    """Decodes a TensorShapeProto's sizes."""
    return None if shape.unknown_rank else tuple(dim.size if dim.size >= 0 else None for dim in shape.dim)


def decode_tensor(tensor: Message) -> Array:
    """Decodes a TensorProto's numbers."""
    name, field, stored = _storage(tensor.dtype)
    shape = [dim.size for dim in tensor.tensor_shape.dim[:]]
    if shape and min(shape) < 0:
        raise ModelError(f"the shape {shape} has a negative size")
    count = math.prod(shape)
    if content := tensor.tensor_content:
        if len(content) != count * stored.itemsize:
            raise ModelError(f"the tensor holds {len(content)} bytes, which is not {name} of shape {shape}")
        elements: Array = np.ndarray(shape, stored, content)
    elif name == "complex64":
        elements = _repeat_last(np.array(tensor.scomplex_val, np.float32).view(stored), count).reshape(shape)
    else:
        elements = _repeat_last(np.array(getattr(tensor, field)[:]).astype(stored), count).reshape(shape)
    if field != "half_val":
        return elements
    return np.asarray(elements.astype(np.uint32) << 16).view(np.float32) if name == "bfloat16" else elements.view(name)


@cache
def _storage(code: int) -> tuple[str, str, np.dtype[Any]]:
    """Returns a DataType's name, the field that lists its elements, and their type as they are stored."""
    name = type_name(code)
    name = "uint8" if name == "quint8" else name  # its range is in other tensors
    if name not in _ELEMENT_FIELDS:
        raise ModelError(f"tensors of type {name} are not supported")
    field = _ELEMENT_FIELDS[name]
    return name, field, np.dtype("uint16" if field == "half_val" else name)  # 16-bit floats are stored as their bits


def _repeat_last(listed: Array, count: int) -> Array:
    """Fills a tensor whose list of elements stops early with the last one, or with zero if there is none."""
    if len(listed) == count:
        return listed
    if len(listed) > count:
        raise ModelError(f"the tensor lists {len(listed)} values for a shape that holds {count}")
    if count * listed.itemsize > MAX_FOLDED_BYTES:
        raise ModelError(f"the tensor repeats one value {count:,} times, past the limit of {MAX_FOLDED_BYTES} bytes")
    elements = np.full(count, listed[-1] if len(listed) else 0, listed.dtype)
    elements[: len(listed)] = listed
    return elements


def encode_tensor(array: Array, tensor: Message) -> None:
    """Fills a TensorProto."""
    tensor.dtype = type_code(array.dtype.name)
    tensor.tensor_shape.SetInParent()
    for size in array.shape:
        tensor.tensor_shape.dim.add(size=size)
    tensor.tensor_content = array.tobytes()


def decode_attribute(attribute: Message) -> Any:
    """Decodes an AttrValue's value. Types are given by name, functions by name, and lists as tuples."""
    for field, value in attribute.ListFields():
        return _DECODERS[field.name](value)
    return ()


def _decode_list(lists: Message) -> tuple[Any, ...]:
    return tuple([_DECODERS[field.name](item) for field, items in lists.ListFields() for item in items[:]])


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "b": bool,
    "f": float,
    "func": lambda function: function.name,
    "i": int,
    "list": _decode_list,
    "placeholder": str,
    "s": lambda text: text.decode(errors="replace"),
    "shape": decode_shape,
    "tensor": decode_tensor,
    "type": type_name,
}
