"""GraphDef and SavedModel files, binary or text, as protobuf messages."""

import re
from pathlib import Path

from google.protobuf.message import DecodeError

from modelbuild.base.errors import ModelError
from modelbuild.formats.protobuf import schema, wire
from modelbuild.formats.protobuf.schema import Message as Message
from modelbuild.frontends.tensorflow.spec import TEXT_FORM
from modelbuild.spec.source import TEXT_START

MESSAGES = schema.messages(Path(__file__).with_name("graphdef.proto"))

_TEXT_SAVED_MODEL = re.compile(TEXT_START + rb"(?:saved_model_schema_version|meta_graphs)\s*[:{<]")
_BINARY_SAVED_MODEL = b"\x08\x01\x12"  # schema version 1, then the first graph


def is_saved_model(content: memoryview) -> bool:
    """Returns whether the bytes are a `saved_model.pb` or its text form."""
    return content[:3] == _BINARY_SAVED_MODEL or bool(_TEXT_SAVED_MODEL.match(content))


def read_graph(path: Path) -> Message:
    """Returns the GraphDef that a file holds."""
    content = wire.mapped(path)
    if is_saved_model(content):
        raise ModelError("the file is part of a SavedModel, not a frozen graph. Give its folder as the source.")
    graph = _parse("GraphDef", content, is_text=bool(re.match(TEXT_FORM, content)))
    if not graph.node:
        raise ModelError("the file holds no nodes, so it is not a TensorFlow graph.")
    return graph


def read_saved_model(path: Path) -> Message:
    """Returns the SavedModel message that a file holds."""
    content = wire.mapped(path)
    return _parse("SavedModel", content, is_text=bool(_TEXT_SAVED_MODEL.match(content)))


def _parse(kind: str, content: memoryview, *, is_text: bool) -> Message:
    if is_text:
        return _parse_text(kind, content)
    try:
        return MESSAGES[kind].FromString(content)
    except DecodeError:
        raise ModelError(f"the file is a truncated or damaged TensorFlow {kind}. Export it again.") from None


def _parse_text(kind: str, content: memoryview) -> Message:
    from google.protobuf import text_format

    try:
        return text_format.Parse(str(content, "utf-8-sig"), MESSAGES[kind](), allow_unknown_field=True)
    except (text_format.ParseError, UnicodeDecodeError, RecursionError) as error:
        raise ModelError(f"the file is not a valid TensorFlow {kind} in text format: {str(error)[:200]}") from None
