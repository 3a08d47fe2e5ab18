"""Writing a step's large outputs, and hashing them on another core meanwhile."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from queue import Queue
from threading import Thread

_BATCH_BYTES, _BATCHES_AHEAD = 1 << 18, 2
_digests: ContextVar[dict[str, str] | None] = ContextVar("digests", default=None)


def write_chunks(path: Path, chunks: Iterable[bytes | memoryview]) -> None:
    """Writes a whole file, which the step must not change afterwards. Few of the chunks are held at a time."""
    with path.open("wb") as file:
        if (digests := _digests.get()) is None:
            file.writelines(chunks)
            return
        digest, pending = hashlib.sha256(), Queue[memoryview | None](_BATCHES_AHEAD)
        other_core = Thread(target=_update, args=(digest, iter(pending.get, None)))
        other_core.start()
        try:
            for batch in _batches(chunks):
                pending.put(batch)
                file.write(batch)
        finally:
            pending.put(None)
            other_core.join()
    digests[str(path)] = digest.hexdigest()


@contextmanager
def hashing() -> Iterator[dict[str, str]]:
    """Collects the SHA-256 of each file that `write_chunks` writes on this thread, by its path."""
    digests: dict[str, str] = {}
    token = _digests.set(digests)
    try:
        yield digests
    finally:
        _digests.reset(token)


def _batches(chunks: Iterable[bytes | memoryview]) -> Iterator[memoryview]:
    """Joins small chunks, for each of which the two threads would otherwise pass Python's lock back and forth."""
    small = bytearray()
    for chunk in chunks:
        is_large = len(chunk) >= _BATCH_BYTES
        if not is_large:
            small += chunk
        if small and (is_large or len(small) >= _BATCH_BYTES):
            yield memoryview(small)
            small = bytearray()
        if is_large:
            yield memoryview(chunk).cast("B")  # as the other thread, which cannot report an error, needs it
    yield memoryview(small)


def _update(digest: "hashlib._Hash", batches: Iterable[memoryview]) -> None:
    for batch in batches:
        digest.update(batch)
