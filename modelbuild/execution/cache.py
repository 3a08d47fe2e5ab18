"""Results of steps, kept by key in a folder, on a server or both. Nothing that is read back is believed unverified."""

import hashlib
import io
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Protocol

from modelbuild.execution import entry
from modelbuild.execution.call import StepResult
from modelbuild.execution.entry import Blob

ACTIONS, CONTENTS = "ac", "cas"  # entries by their step's key, and files by their own digest

_CHUNK = 1 << 20
_MOST_ENTRY_BYTES = 1 << 20
_RETRIES = 2
_NO_NOTES = b"[]"


class Store(Protocol):
    """Named bytes. Each method raises `OSError` if the store fails."""

    @property
    def name(self) -> str: ...

    def read(self, area: str, name: str) -> AbstractContextManager[BinaryIO]:
        """Raises `FileNotFoundError` for what it does not have."""

    def write(self, area: str, name: str, content: BinaryIO, size: int) -> None: ...


class _Damaged(Exception):
    """What a store returned is not what was asked for."""


class CacheTier:
    """Whole results in one store. Trouble with it costs one warning, and never the build."""

    def __init__(self, store: Store, *, writable: bool) -> None:
        self._store = store
        self._readable = True
        self._writable = writable
        self._warned = False

    def fetch(self, key: str, files: Sequence[Path]) -> StepResult | None:
        """Write the outputs of the step with this key to `files`."""
        if not self._readable:
            return None
        try:
            for _ in range(_RETRIES):
                with suppress(ConnectionResetError):  # in the middle of a file, where the store cannot retry by itself
                    return self._fetch(key, files)
            return self._fetch(key, files)
        except FileNotFoundError:
            pass
        except _Damaged:
            self._warn("holds a damaged entry, so that step runs again")
        except OSError as error:
            self._readable = self._writable = False
            self._warn(f"cannot be read ({error.strerror or error}), so this build goes on without it")
        return None

    def store(self, key: str, files: Sequence[Path], result: StepResult) -> None:
        if not self._writable:
            return
        blobs = [Blob(digest, file.stat().st_size) for file, digest in zip(files, result.digests, strict=True)]
        notes = json.dumps(result.notes).encode()
        try:
            for file, blob in zip(files, blobs, strict=True):
                with file.open("rb") as content:
                    self._store.write(CONTENTS, blob.digest, content, blob.size)
            self._write(CONTENTS, _blob(notes).digest, notes)
            self._write(ACTIONS, key, entry.encode(key, [*blobs, _blob(notes)]))
        except OSError as error:
            self._writable = False
            self._warn(f"cannot be written ({error.strerror or error}), so this build adds no more to it")

    def _fetch(self, key: str, files: Sequence[Path]) -> StepResult:
        with self._store.read(ACTIONS, key) as stored:
            blobs = entry.decode(key, stored.read(_MOST_ENTRY_BYTES))
        if not blobs or len(blobs) != len(files) + 1:
            raise _Damaged
        *outputs, notes = blobs
        for blob, file in zip(outputs, files, strict=True):
            with file.open("wb") as copy:
                copy.writelines(self._verified(blob))
        text = _NO_NOTES if notes == _blob(_NO_NOTES) else b"".join(self._verified(notes))
        with _as_damage():
            return StepResult([blob.digest for blob in outputs], [str(note) for note in json.loads(text)])

    def _verified(self, blob: Blob) -> Iterator[bytes]:
        digest, left = hashlib.sha256(), blob.size
        with self._store.read(CONTENTS, blob.digest) as stored:
            while left and (chunk := stored.read(min(left, _CHUNK))):
                digest.update(chunk)
                left -= len(chunk)
                yield chunk
        if digest.hexdigest() != blob.digest:
            raise _Damaged

    def _write(self, area: str, name: str, content: bytes) -> None:
        self._store.write(area, name, io.BytesIO(content), len(content))

    def _warn(self, trouble: str) -> None:
        if not self._warned:
            self._warned = True
            sys.stderr.write(f"modelbuild: warning: the cache {self._store.name} {trouble}\n")


class Cache:
    """Tiers, the nearest first. What a farther one has is copied to the nearer ones."""

    def __init__(self, tiers: Sequence[CacheTier]) -> None:
        self._tiers = tiers

    def fetch(self, key: str, files: Sequence[Path]) -> StepResult | None:
        for distance, tier in enumerate(self._tiers):
            if result := tier.fetch(key, files):
                Cache(self._tiers[:distance]).store(key, files, result)
                return result
        return None

    def store(self, key: str, files: Sequence[Path], result: StepResult) -> None:
        for tier in self._tiers:
            tier.store(key, files, result)


def _blob(content: bytes) -> Blob:
    return Blob(hashlib.sha256(content).hexdigest(), len(content))


@contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError):
        raise _Damaged from None
