"""The definitions of operators that have no reader: the model's own functions, and those in ONNX's standard."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from modelbuild.base.errors import ModelError, listing
from modelbuild.formats.onnx.elements import element_type
from modelbuild.formats.onnx.messages import AttributeProto, FunctionProto, NodeProto, TypeProto
from modelbuild.frontends.onnx.bodies import STANDARD_DOMAINS
from modelbuild.graph import Value

if TYPE_CHECKING:
    from onnx.defs import OpSchema


def standard_schema(node: NodeProto, opset: int) -> OpSchema | None:
    """Returns the schema of a node's operator, if ONNX defines it in terms of others."""
    import onnx

    if node.domain not in STANDARD_DOMAINS or not onnx.defs.has(str(node.op_type), opset):
        return None
    schema = onnx.defs.get_schema(node.op_type, opset)
    return schema if schema.has_function or schema.has_context_dependent_function else None  # type: ignore[attr-defined]


def standard_function(
    schema: OpSchema, node: NodeProto, attributes: Sequence[AttributeProto], operands: Sequence[Value | None]
) -> FunctionProto:
    """Returns ONNX's definition of a node, which may depend on its attributes and on its operands' types."""
    import onnx

    if unknown := [attribute.name for attribute in attributes if attribute.name not in schema.attributes]:
        raise ModelError(f"the attribute {listing(unknown)} is not supported")
    if schema.has_function:  # type: ignore[attr-defined]
        content = schema.get_function_with_opset_version(schema.function_opset_versions[0])  # type: ignore[attr-defined]
    else:
        call = NodeProto(op_type=node.op_type, input=node.input, output=node.output, attribute=attributes)
        types = [_type(operand).SerializeToString() for operand in operands]
        try:
            content = schema.get_context_dependent_function(call.SerializeToString(), types)  # type: ignore[attr-defined]
        except (RuntimeError, ValueError, IndexError, onnx.shape_inference.InferenceError) as error:
            raise ModelError(f"the inputs or attributes are malformed ({error})") from error
    function = FunctionProto.FromString(content)
    if not function.node:
        raise ModelError(f"the inputs or attributes are malformed: ONNX defines no {node.op_type} for them")
    function.attribute_proto.extend(entry.default_value for entry in schema.attributes.values())
    return function


def _type(operand: Value | None) -> TypeProto:
    from onnx import helper

    if operand is None:
        return TypeProto()
    dims = [size if size >= 0 else None for size in operand.dims]
    return helper.make_tensor_type_proto(element_type(operand.element), dims)
