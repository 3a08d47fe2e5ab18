"""A frozen GraphDef, or a SavedModel or Keras model, which TensorFlow itself must freeze first."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from modelbuild.formats.protobuf import wire
from modelbuild.spec.source import TEXT_START, Preparation, SourceSpec

TEXT_FORM = TEXT_START + rb"(?:node|library|versions?|saved_model_schema_version)\s*[:{<]"

_NODE = 1  # of GraphDef
_KERAS_SUFFIXES = (".h5", ".hdf5", ".keras")
_HDF5_START, _ZIP_START = b"\x89HDF\r\n\x1a\n", b"PK\x03\x04"
_UNZIPPED_KERAS = ("config.json", "model.weights.h5")
_SAVED_MODEL_NAMES = ("saved_model.pb", "saved_model.pbtxt")
_SAVED_MODEL_STARTS = (b"\x08\x01\x12", b"saved_model_schema_version")


def _recognizes(content: memoryview) -> bool:
    if bytes(content[:1]) == b"\x08":  # an ONNX file of IR version 1 starts as a SavedModel does, but with a name
        first = next(wire.leading_messages(content), None)
        return content[:3] == _SAVED_MODEL_STARTS[0] and (not first or bytes(first.payload[:1]) == b"\x0a")
    nodes = (field.payload for field in wire.leading_messages(content) if field.number == _NODE)
    return bool(re.match(TEXT_FORM, content)) or any(
        bytes(node[:1]) == b"\x0a" and wire.is_message(node) for node in nodes
    )


def _needs_freezing(source: Path) -> bool:
    """Decides by content, or by name for a source that another builder has yet to generate."""
    if source.is_dir():
        return True
    start = _start(source)
    if start.startswith(_ZIP_START):
        return source.suffix.lower() in _KERAS_SUFFIXES or _is_keras_archive(source)
    if start:
        return start.startswith((_HDF5_START, *_SAVED_MODEL_STARTS))
    return source.suffix.lower() in ("", *_KERAS_SUFFIXES) or source.name in _SAVED_MODEL_NAMES


def _is_keras_archive(source: Path) -> bool:
    """Any other archive, such as PyTorch's, is left to the frontend's step, which says what it is."""
    import zipfile

    with suppress(zipfile.BadZipFile, ValueError, NotImplementedError), zipfile.ZipFile(source) as archive:
        return set(_UNZIPPED_KERAS) <= set(archive.namelist())
    return False


def _start(source: Path) -> bytes:
    with suppress(OSError), source.open("rb", buffering=0) as file:
        return file.read(32)
    return b""


def _companions(file: Path) -> list[str]:
    return ["assets", "variables"] if _start(file).startswith(_SAVED_MODEL_STARTS) else []


def _folders(folder: Path) -> Iterator[list[Path]]:
    holds = [(folder / name).exists() for name in (*_SAVED_MODEL_NAMES, *_UNZIPPED_KERAS)]
    if any(holds[:2]) or all(holds[2:]):
        yield [folder]


SPEC = SourceSpec(
    "tensorflow",
    "TensorFlow",
    _recognizes,
    suffixes=(".pb", ".pbtxt", *_KERAS_SUFFIXES),
    find_others=_folders,
    channels_last=True,
    companions=_companions,
    preparation=Preparation("Freeze", ".frozen.pb", _needs_freezing),
    distributions={"tensorflow": "tensorflow(_(cpu|intel|macos|aarch64))?|tf_nightly|keras|tf_keras|h5py"},
)
