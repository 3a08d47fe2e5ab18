"""Freeze: a SavedModel or a Keras file becomes one frozen GraphDef, which the frontend reads without TensorFlow."""

from pathlib import Path

from modelbuild.base.errors import ModelError, UsageError
from modelbuild.base.mentions import mention
from modelbuild.formats.protobuf import wire
from modelbuild.frontends import pytorch
from modelbuild.frontends.outline import UnreadModel
from modelbuild.frontends.tensorflow.files import is_saved_model
from modelbuild.frontends.tensorflow.freezing.frozen import freeze
from modelbuild.frontends.tensorflow.freezing.keras_config import UNZIPPED_FILES
from modelbuild.frontends.tensorflow.freezing.keras_file import load_keras_file
from modelbuild.frontends.tensorflow.freezing.keras_outline import unread_keras_model
from modelbuild.frontends.tensorflow.freezing.saved_model import load_saved_model, unread_saved_model
from modelbuild.frontends.tensorflow.freezing.stored import StoredModel

_KERAS_MAGIC = (b"PK\x03\x04", b"\x89HDF")


def is_stored_model(source: Path) -> bool:
    """Returns whether a source is a SavedModel or a Keras file, as against a frozen graph."""
    return source.is_dir() or _is_keras_file(source) or is_saved_model(wire.mapped(source))


def load(source: Path, signature: str | None) -> StoredModel:
    """Loads a SavedModel's signature, or a Keras file's model."""
    if source.is_file() and (description := pytorch.description(source)):  # only its name suggested Keras
        raise ModelError(f"the file is {description}")
    if not _is_keras_file(source):
        return load_saved_model(source, signature)
    if signature:
        hint = f"Leave {mention('signature')} out."
        raise UsageError(f"the source is a Keras file, and only a SavedModel has signatures. {hint}")
    return load_keras_file(source)


def open_unprepared(source: Path, signature: str | None, obstacle: ModelError) -> UnreadModel:
    """Returns what can be told of a model that `obstacle` kept from being frozen. Raises if it is no whole model."""
    if _is_keras_file(source):
        return unread_keras_model(source, obstacle)
    return unread_saved_model(source, signature, obstacle)


def _is_keras_file(source: Path) -> bool:
    if source.is_dir():  # a configuration alone may be another library's, or lie beside a SavedModel
        return (source / UNZIPPED_FILES[-1]).exists() and not any(source.glob("saved_model.pb*"))
    return source.is_file() and bytes(wire.mapped(source)[:4]) in _KERAS_MAGIC


def prepare(source: Path, frozen: Path, signature: str | None) -> None:
    """Writes the frozen graph, whose inputs and outputs are named by the signature's keys."""
    frozen.write_bytes(freeze(load(source, signature)).SerializeToString())
