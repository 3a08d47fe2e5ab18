"""Which sources only TensorFlow can read, so that they need a Freeze step."""

from pathlib import Path

_KERAS_SUFFIXES = (".h5", ".hdf5", ".keras")
_KERAS_STARTS = (b"\x89HDF\r\n\x1a\n", b"PK\x03\x04")
_SAVED_MODEL_NAMES = ("saved_model.pb", "saved_model.pbtxt")
_SAVED_MODEL_STARTS = (b"\x08\x01\x12", b"saved_model_schema_version")
_ZIPPED_ELSEWHERE = (".pt", ".pth", ".npz")  # left to the frontend, which says what they are


def needs_freezing(source: Path) -> bool:
    """By content; by name for a source that another builder has yet to generate."""
    if source.is_dir():
        return True
    if start := _start(source):
        return start.startswith(_KERAS_STARTS + _SAVED_MODEL_STARTS) and source.suffix not in _ZIPPED_ELSEWHERE
    return source.suffix.lower() in ("", *_KERAS_SUFFIXES) or source.name in _SAVED_MODEL_NAMES


def _start(source: Path) -> bytes:
    try:
        with source.open("rb") as file:
            return file.read(32)
    except OSError:
        return b""
