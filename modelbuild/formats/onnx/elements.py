"""ONNX's element types as NumPy's. Only those that NumPy itself lacks need the `onnx` package."""

from typing import Any

import numpy as np

from modelbuild.formats.onnx.messages import TensorProto

_NAMES = "FLOAT DOUBLE FLOAT16 BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64"
_DTYPES: dict[int, np.dtype[Any]] = {
    TensorProto.DataType.Value(name): np.dtype("float32" if name == "FLOAT" else name.lower())
    for name in _NAMES.split()
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


def element_type(dtype: np.dtype[Any]) -> int:
    if dtype in _CODES:
        return _CODES[dtype]
    from onnx import helper

    return helper.np_dtype_to_tensor_dtype(dtype)


def numpy_type(code: int) -> np.dtype[Any]:
    if code in _DTYPES:
        return _DTYPES[code]
    from onnx import helper

    return helper.tensor_dtype_to_np_dtype(code)
