"""Telling a source's format from its content."""

import re
from collections.abc import Sequence
from importlib import import_module
from itertools import islice
from pathlib import Path

from modelbuild import limits, wire
from modelbuild.errors import ModelError
from modelbuild.frontends.source import SourceModel
from modelbuild.frontends.table import Readers

LFS_POINTER = rb"version https://git-lfs"
TEXT_START = rb"(?:\xef\xbb\xbf)?(?:\s|#[^\r\n]*)*+"  # what may come before a text message's first field
TENSORFLOW_TEXT = re.compile(TEXT_START + rb"(?:node|library|versions?|saved_model_schema_version)\s*[:{<]")

_HEAD_BYTES = 1 << 16
_TEXT_FORMATS = {
    "tensorflow": TENSORFLOW_TEXT,
    "prototxt": re.compile(TEXT_START + rb"(?:name|layers?|input(?:_dim|_shape)?|state|force_backward)\s*[:{<]"),
}
_EXPORT = "Export it to ONNX."
_OTHER_FILES = {
    LFS_POINTER: "a Git LFS pointer, not the model itself. Fetch the model with: git lfs pull",
    rb"/annex/objects/": "a git-annex pointer, not the model itself. Fetch the model with: git annex get",
    rb"(?is)\s*<(!doctype|html|\?xml)": "a web page or XML, not a model. If it was downloaded, fetch the raw file.",
    rb"(?s)....TFL3": "a TensorFlow Lite file. Give the SavedModel or Keras model that it was made from.",
    rb"PK\x03\x04": f"a zip archive, such as a PyTorch checkpoint, not a model that can be read. {_EXPORT}",
    rb"\x80[\x02-\x05]": f"a Python pickle, such as a PyTorch checkpoint. {_EXPORT}",
    rb'(?s)....\0\0\0\0\{"': f"a safetensors file, which holds weights but no graph. {_EXPORT}",
    rb"GGUF": f"a GGUF file. {_EXPORT}",
    rb"\x1f\x8b": "compressed with gzip. Unpack it first.",
    rb"(\0B)?<(Nnet3?|TransitionModel)>": "a model in Kaldi's own format. Convert it with kaldi2onnx first.",
    rb"(?sm).*^base_lr *:": "a Caffe solver. Give the prototxt of the net, which is often called deploy.prototxt.",
    rb"\xff\xfe|\xfe\xff": "text in UTF-16. Save it as UTF-8.",
}
_CAFFE_LAYER, _CAFFE_OLD_LAYER, _ONNX_GRAPH = 100, 2, 7  # field numbers in NetParameter and ModelProto


def open_model(sources: Sequence[Path], custom: Readers) -> SourceModel:
    """The model that one file holds, or Caffe's two in either order."""
    if len(sources) == 1:
        found = {format_of(sources[0]): sources[0]}
    else:
        found = {_format_of_part(path): path for path in sources}
    if found.keys() == {"prototxt", "caffemodel"}:
        return _opened("caffe", found["prototxt"], found["caffemodel"], custom)
    if len(sources) > 1:
        raise ModelError("two files make a source only if one is a Caffe prototxt and the other its caffemodel.")
    ((kind, path),) = found.items()
    if kind == "caffemodel":
        raise ModelError("it holds a Caffe model's weights. Give the source as [prototxt, caffemodel].")
    return _opened("caffe", path, None, custom) if kind == "prototxt" else _opened(kind, path, custom)


def format_of(path: Path) -> str:
    """One of "onnx", "tensorflow", "prototxt" and "caffemodel"."""
    try:
        content = wire.mapped(path)
    except OSError as error:
        raise ModelError(f"it cannot be read: {error.strerror}.") from error
    if not content:
        raise ModelError("it is empty. Export or fetch it again.")
    if len(content) > limits.MAX_FILE_BYTES:
        raise ModelError("it is past the limit of 2 GiB.")
    head = bytes(content[:_HEAD_BYTES])
    for start, description in _OTHER_FILES.items():
        if re.match(start, head):
            raise ModelError(f"it is {description}")
    return next((kind for kind, start in _TEXT_FORMATS.items() if start.match(head)), None) or _binary_format(content)


def _format_of_part(path: Path) -> str:
    try:
        return format_of(path)
    except ModelError as error:
        raise ModelError(f"{path.name}: {error}") from error


def _binary_format(content: memoryview) -> str:
    """ONNX starts with a number. A GraphDef starts with nodes, where Caffe has at most one name before its layers."""
    is_numbered = content[0] == 0x08
    try:
        for field in islice(wire.fields(content), 64):
            if field.number == _ONNX_GRAPH and field.kind == wire.LENGTH_DELIMITED:
                return "onnx"
            if is_numbered or field.kind != wire.LENGTH_DELIMITED:
                continue
            if field.number == 1 and _is_graph_node(field.payload):
                return "tensorflow"
            if field.number == _CAFFE_LAYER or (field.number == _CAFFE_OLD_LAYER and _is_message(field.payload)):
                return "caffemodel"
    except wire.WireError as error:
        if content[0] in b"\x08\x0a\x12\xa2":
            raise ModelError(f"{error}. Export or fetch it again.") from error
    if bytes(content[:3]) == b"\x08\x01\x12":
        return "tensorflow"  # a SavedModel, as that frontend will explain
    raise ModelError("it is not an ONNX, TensorFlow, Keras or Caffe model, or it is truncated.")


def _is_graph_node(payload: memoryview) -> bool:
    return _is_message(payload) and payload[0] == 0x0A  # a NodeDef starts with its name


def _is_message(payload: memoryview) -> bool:
    try:
        return bool(list(wire.fields(payload)))
    except wire.WireError:
        return False


def _opened(frontend: str, *arguments: Path | Readers | None) -> SourceModel:
    """Only the frontend that is needed is imported."""
    model: SourceModel = import_module(f"modelbuild.frontends.{frontend}.model").open_model(*arguments)
    return model
