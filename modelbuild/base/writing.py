"""Writing a step's large outputs, and hashing them on another core meanwhile."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_BATCH_BYTES, _BATCHES_AHEAD = 1 << 20, 16
_digests: ContextVar[dict[str, str] | None] = ContextVar("digests", default=None)


def write_chunks(path: Path, chunks: Iterable[bytes | memoryview]) -> None:
    """Writes a whole file, which the step must not change afterwards. Few of the chunks are held at a time."""
    with path.open("wb") as file:
        if (digests := _digests.get()) is None:
            file.writelines(chunks)
            return
        digest, pending = hashlib.sha256(), deque[Future[None]]()
        with ThreadPoolExecutor(1) as other_core:
            for batch in _batches(chunks):
                pending.append(other_core.submit(_update, digest, batch))
                file.writelines(batch)
                if len(pending) > _BATCHES_AHEAD:
                    pending.popleft().result()
        for future in pending:
            future.result()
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


def _batches(chunks: Iterable[bytes | memoryview]) -> Iterator[list[bytes | memoryview]]:
    batch, size = [], 0
    for chunk in chunks:
        batch.append(chunk)
        size += len(chunk)
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


def _update(digest: "hashlib._Hash", chunks: Iterable[bytes | memoryview]) -> None:
    for chunk in chunks:
        digest.update(chunk)
