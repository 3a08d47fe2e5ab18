"""What a cache holds for one step, as the `ActionResult` message of Bazel's remote execution API."""

import hashlib
import re
from collections.abc import Sequence
from typing import NamedTuple

from modelbuild.formats.protobuf import wire

_OUTPUT_FILES = 2  # of ActionResult
_PATH, _DIGEST = 1, 2  # of OutputFile
_HASH, _SIZE = 1, 2  # of Digest
_SHA256 = re.compile(rb"[0-9a-f]{64}")


class Blob(NamedTuple):
    """A file's content, by name."""

    digest: str
    size: int


def encode(key: str, blobs: Sequence[Blob]) -> bytes:
    files = []
    for path, blob in zip(_paths(key, blobs), blobs, strict=True):
        size = wire.header(_SIZE, blob.size)[1:]  # a length is a varint too
        digest = _field(_HASH, blob.digest.encode()) + bytes([_SIZE << 3 | wire.VARINT]) + size
        files.append(_field(_OUTPUT_FILES, _field(_PATH, path) + _field(_DIGEST, digest)))
    return b"".join(files)


def decode(key: str, content: bytes) -> list[Blob] | None:
    """None unless `content` is a whole entry, and was written for `key`."""
    paths, blobs = [], []
    try:
        for field in wire.fields(memoryview(content)):
            if field.number == _OUTPUT_FILES:
                file = _by_number(field.payload)
                digest = _by_number(file[_DIGEST].payload)
                if not _SHA256.fullmatch(digest[_HASH].payload):
                    return None
                paths.append(bytes(file[_PATH].payload))
                size = digest[_SIZE].integer if _SIZE in digest else 0
                blobs.append(Blob(bytes(digest[_HASH].payload).decode(), size))
    except (wire.WireError, KeyError):
        return None
    return blobs if blobs and paths == _paths(key, blobs) else None


def _paths(key: str, blobs: Sequence[Blob]) -> list[bytes]:
    """Paths that seal the entry. Servers may add fields to the message, so its bytes cannot be sealed."""
    sealed = " ".join([key, *(f"{blob.digest}/{blob.size}" for blob in blobs)])
    seal = hashlib.sha256(sealed.encode()).hexdigest()
    return [f"{seal}/{index}".encode() for index in range(len(blobs))]


def _field(number: int, payload: bytes) -> bytes:
    return wire.header(number, len(payload)) + payload


def _by_number(message: memoryview) -> dict[int, wire.Field]:
    return {field.number: field for field in wire.fields(message)}
