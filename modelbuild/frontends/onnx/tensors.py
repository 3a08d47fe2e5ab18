"""ONNX's tensors as arrays, with large and external ones left mapped."""

import math
import re
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import ModelError, require
from modelbuild.base.files import external_file
from modelbuild.formats.onnx.elements import numpy_type
from modelbuild.formats.onnx.messages import SparseTensorProto, TensorProto
from modelbuild.formats.protobuf import wire
from modelbuild.frontends.opening import LFS_POINTER
from modelbuild.graph import Builder, Value, check_folded_size
from modelbuild.graph.shapes import shown

NARROW = "narrow"  # in a constant's `notes`: the file's type, where it has fewer bits than NumPy can hold

_NAMES = {"float": "float32", "double": "float64"}
# The usual types that a tensor without `raw_data` lists just as they are, and the field that does.
_LISTS: dict[int, str] = {
    TensorProto.FLOAT: "float_data",
    TensorProto.INT32: "int32_data",
    TensorProto.INT64: "int64_data",
}
_UNREADABLE = ("undefined", "string", "complex64", "complex128")


@cache
def type_name(code: int) -> str:
    """Returns a data type as NumPy would name it."""
    require(code in TensorProto.DataType.values(), f"the data type {code} is unknown")
    name = TensorProto.DataType.Name(code).lower()
    return _NAMES.get(name, name)


@cache
def _stored_type(code: int) -> np.dtype[Any]:
    require(type_name(code) not in _UNREADABLE, f"tensors of type {type_name(code)} are not supported")
    return numpy_type(code)


class Storage:
    """Reads the tensors of the model in one file."""

    def __init__(self, model: Path) -> None:
        self._model = model
        self._files: dict[str, memoryview] = {}

    def constant(self, tensor: TensorProto | SparseTensorProto, payload: memoryview | None = None) -> Value:
        """Returns a tensor as a constant. `payload` is its `raw_data`, if that was left in the file."""
        array = self._dense(tensor) if isinstance(tensor, SparseTensorProto) else self._array(tensor, payload)
        if array.dtype.isbuiltin != 2:  # 2 marks the types that ml_dtypes adds to NumPy
            return Builder.constant(array)
        value = Builder.constant(array.astype(np.int8 if "int" in array.dtype.name else np.float32))
        value.notes[NARROW] = array.dtype.name
        return value

    def _array(self, tensor: TensorProto, payload: memoryview | None) -> Array:
        element, dims = _stored_type(tensor.data_type), tensor.dims[:]
        require(min(dims, default=0) >= 0, lambda: f"the shape {dims} has a negative size")
        if tensor.data_location == TensorProto.EXTERNAL:
            payload = self._external(tensor, math.prod(dims) * element.itemsize)
        elif payload is None and tensor.HasField("raw_data"):
            payload = memoryview(tensor.raw_data)
        try:
            if payload is None and tensor.data_type in _LISTS:
                return np.array(getattr(tensor, _LISTS[tensor.data_type]), element).reshape(dims)
            if payload is not None and element.isbuiltin != 2:
                return np.frombuffer(payload, element).reshape(dims)
            from onnx import numpy_helper

            if payload is not None:  # it may pack several elements into a byte
                tensor = TensorProto(dims=dims, data_type=tensor.data_type, raw_data=bytes(payload))
            return numpy_helper.to_array(tensor)
        except (ValueError, TypeError, OverflowError) as error:
            raise ModelError(f"the data is not {type_name(tensor.data_type)} of shape {shown(dims)}") from error

    def _dense(self, sparse: SparseTensorProto) -> Array:
        values, indices = self._array(sparse.values, None), self._array(sparse.indices, None)
        check_folded_size(tuple(sparse.dims), values.dtype)
        try:
            dense = np.zeros(sparse.dims, values.dtype)
            dense[tuple(indices.T) if indices.ndim == 2 else np.unravel_index(indices, dense.shape)] = values
        except (ValueError, TypeError, IndexError) as error:
            raise ModelError(f"the sparse data does not fit the shape {shown(sparse.dims)}") from error
        return dense

    def _external(self, tensor: TensorProto, size: int) -> memoryview:
        entries = {entry.key: str(entry.value) for entry in tensor.external_data}
        location, offset, length = entries.get("location", ""), entries.get("offset", "0"), entries.get("length", size)
        are_numbers = offset.isdecimal() and str(length).isdecimal()
        require(are_numbers, f"the data in {location!r} has {offset=} and {length=}, one of which is not a number")
        if location not in self._files:
            self._files[location] = self._mapped(location)
        data = self._files[location][int(offset) : int(offset) + int(length)]
        require(len(data) == int(length), f"the data lies past the end of {location!r}, so that file is truncated")
        return data

    def _mapped(self, location: str) -> memoryview:
        path = external_file(self._model, location)
        if path is None:
            raise ModelError(f"the data is said to be in {location!r}, which leads outside the model's folder")
        try:
            require(path.is_file(), f"the data is in {location!r}, which is missing. Put that file beside the model")
            content = wire.mapped(path)
        except OSError as error:
            raise ModelError(f"the data is in {location!r}, which cannot be read: {error.strerror}") from error
        require(not re.match(LFS_POINTER, content), f"{location!r} is a Git LFS pointer. Run: git lfs pull")
        return content
