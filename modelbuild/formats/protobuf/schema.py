"""Message classes from our own `.proto` files, with no `protoc` and no entry in protobuf's shared pool.

The files use a subset of proto2: top-level messages and enums, fields with a label, and the field options
`default` and `packed`. A map is a repeated message of `key` and `value`, which has the same encoding.
"""

import re
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorProto

Message: TypeAlias = Any  # the classes are made at run time

_COMMENT = re.compile(r"//.*")
_BLOCK = re.compile(r"(message|enum)\s+(\w+)\s*\{([^{}]*)\}")
_FIELD = re.compile(r"(optional|repeated|required)\s+(\w+)\s+(\w+)\s*=\s*(\d+)\s*(?:\[(.*)\])?")
_MEMBER = re.compile(r"(\w+)\s*=\s*(-?\d+)")
_OPTION = re.compile(r"(\w+)\s*=\s*\"?([^,\"]*)")


@cache
def messages(path: Path) -> dict[str, Any]:
    """Returns the class of each message that the file declares, by name."""
    file = FileDescriptorProto(name=path.name, package=path.stem, syntax="proto2")
    for kind, name, body in _BLOCK.findall(_COMMENT.sub("", path.read_text(encoding="utf-8"))):
        statements = [statement.strip() for statement in body.split(";") if statement.strip()]
        if kind == "message":
            message = file.message_type.add(name=name)
            for statement in statements:
                _add_field(message, statement)
        else:
            enum = file.enum_type.add(name=name)
            for statement in statements:
                member, number = _parts(_MEMBER, statement)
                enum.value.add(name=member, number=int(number))
    declared = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString()).message_types_by_name
    return {name: message_factory.GetMessageClass(descriptor) for name, descriptor in declared.items()}


def _add_field(message: DescriptorProto, statement: str) -> None:
    label, kind, name, number, options = _parts(_FIELD, statement)
    field = message.field.add(name=name, number=int(number))
    field.label = FieldDescriptorProto.Label.Value(f"LABEL_{label.upper()}")
    if kind.islower():
        field.type = FieldDescriptorProto.Type.Value(f"TYPE_{kind.upper()}")
    else:
        field.type_name = kind
    for option, value in _OPTION.findall(options):
        if option == "packed":
            field.options.packed = value == "true"
        else:
            field.default_value = value


def _parts(form: re.Pattern[str], statement: str) -> tuple[str, ...]:
    match = form.fullmatch(statement)
    if not match:
        raise SyntaxError(f"not in the supported subset of proto2: {statement}")
    return match.groups("")
