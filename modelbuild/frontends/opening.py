"""Opening a source model, or saying what its file is instead."""

import re
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from modelbuild.base import limits
from modelbuild.base.errors import ModelError, UsageError
from modelbuild.base.mentions import mention
from modelbuild.formats.protobuf import wire
from modelbuild.frontends import pytorch
from modelbuild.frontends.source import SourceModel
from modelbuild.frontends.table import Readers
from modelbuild.spec.source import SourceSpec, source_spec

LFS_POINTER = rb"version https://git-lfs"

_HEAD_BYTES = 1 << 16
_PROTOBUF_STARTS = b"\x08\x0a\x12\xa2"
_TOO_LARGE = "the file is past the limit of 2 GiB."
_OTHER_FILES = {
    LFS_POINTER: "a Git LFS pointer, not the model itself. Fetch the model with: git lfs pull",
    rb"/annex/objects/": "a git-annex pointer, not the model itself. Fetch the model with: git annex get",
    rb"(?is)\s*<(!doctype|html|\?xml)": "a web page or XML, not a model. If it was downloaded, fetch the raw file.",
    rb"PK\x03\x04": "a zip archive that is damaged, or is not a model. If it holds one, unpack it first.",
    rb"GGUF": "a GGUF file. Export the model to ONNX.",
    rb"\x1f\x8b": "compressed with gzip. Unpack it first.",
    rb"(\0B)?<(Nnet3?|TransitionModel)>": "a model in Kaldi's own format. Convert it with kaldi2onnx first.",
    rb"(?sm).*^base_lr *:": "a Caffe solver. Give the prototxt of the net, which is often called deploy.prototxt.",
    rb"\xff\xfe|\xfe\xff": "text in UTF-16. Save it as UTF-8.",
}


def open_model(
    frontend: str | None, sources: Sequence[Path], custom: Readers, signature: str | None = None
) -> SourceModel:
    """Opens a model with the frontend that recognized its files. With None, says what they are instead."""
    spec = source_spec(frontend) if frontend else None
    for path in sources:
        if problem := _problem(path, spec, has_partner=len(sources) > 1):
            raise ModelError(f"{path.name}: {problem}" if len(sources) > 1 else problem)
    assert spec
    if len(sources) > spec.most_files:
        raise ModelError(f"{len(sources)} source files were given, expected {spec.most_files} for {spec.title}.")
    if signature and not spec.has_signatures:
        found = f"the source is in {spec.title} format"
        raise UsageError(f"{mention('signature')} is for a SavedModel or a .tflite file, but {found}.")
    chosen = {"signature": signature} if signature else {}
    model: SourceModel = import_module(f"modelbuild.frontends.{frontend}.model").open_model(sources, custom, **chosen)
    return model


def _problem(path: Path, spec: SourceSpec | None, *, has_partner: bool) -> str | None:
    try:
        content = wire.mapped(path)
    except OSError as error:
        return f"the file cannot be read: {error.strerror}."
    if not content:
        return "the file is empty. Export or fetch it again."
    is_too_large = len(content) > limits.MAX_FILE_BYTES
    if spec and spec.recognizes(content):
        return _TOO_LARGE if is_too_large and not spec.may_pass_2_gib else None
    if description := pytorch.description(path):
        return f"the file is {description}"
    return (_TOO_LARGE if is_too_large else _unrecognized(content, spec, has_partner)) + pytorch.advice_by_name(path)


def _unrecognized(content: memoryview, spec: SourceSpec | None, has_partner: bool) -> str:
    for start, description in _OTHER_FILES.items():
        if re.match(start, content[:_HEAD_BYTES]):
            return f"the file is {description}"
    if content[0] in _PROTOBUF_STARTS and not wire.is_message(content):
        return "the file ends in the middle of a field, so it is truncated or damaged. Export or fetch it again."
    if spec and has_partner:
        return f"the file is not part of a {spec.title} model, as the other file is."
    return "the file is not a model in a format that modelbuild reads, or it is truncated."
