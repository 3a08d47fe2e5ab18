"""ONNX's message classes, loaded without the `onnx` package, whose import takes longer than converting a small model.

They are the very classes that `import onnx` gives, since protobuf keeps one class for each message type. Code that
an ordinary conversion runs takes them from here, and imports `onnx` only inside the functions that need more.
"""

from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import TYPE_CHECKING, TypeAlias


def _generated_module() -> ModuleType:
    package = find_spec("onnx")
    spec = package and PathFinder.find_spec("onnx.onnx_ml_pb2", package.submodule_search_locations)
    if not spec or not spec.loader:
        raise ModuleNotFoundError("No module named 'onnx'", name="onnx")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:  # which also signs every step that reaches this module against onnx's version
    from onnx import onnx_ml_pb2 as _generated
else:
    _generated = _generated_module()

AttributeProto: TypeAlias = _generated.AttributeProto
FunctionProto: TypeAlias = _generated.FunctionProto
GraphProto: TypeAlias = _generated.GraphProto
ModelProto: TypeAlias = _generated.ModelProto
NodeProto: TypeAlias = _generated.NodeProto
OperatorSetIdProto: TypeAlias = _generated.OperatorSetIdProto
SparseTensorProto: TypeAlias = _generated.SparseTensorProto
TensorProto: TypeAlias = _generated.TensorProto
TypeProto: TypeAlias = _generated.TypeProto
ValueInfoProto: TypeAlias = _generated.ValueInfoProto
