"""Writing a step's large outputs, and hashing them on another core meanwhile."""

import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_digests: ContextVar[dict[str, str] | None] = ContextVar("digests", default=None)


def write_chunks(path: Path, chunks: Sequence[bytes | memoryview]) -> None:
    """Writes a whole file, which the step must not change afterwards."""
    if (digests := _digests.get()) is None:
        _write(path, chunks)
        return
    with ThreadPoolExecutor(1) as other_core:
        digest = other_core.submit(_sha256, chunks)
        _write(path, chunks)
    digests[str(path)] = digest.result()


@contextmanager
def hashing() -> Iterator[dict[str, str]]:
    """Collects the SHA-256 of each file that `write_chunks` writes on this thread, by its path."""
    digests: dict[str, str] = {}
    token = _digests.set(digests)
    try:
        yield digests
    finally:
        _digests.reset(token)


def _write(path: Path, chunks: Sequence[bytes | memoryview]) -> None:
    with path.open("wb") as file:
        file.writelines(chunks)


def _sha256(chunks: Sequence[bytes | memoryview]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()
