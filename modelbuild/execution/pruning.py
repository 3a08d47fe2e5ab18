"""Measuring a local cache, and making it smaller. Builds may use it meanwhile: at worst they miss."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from modelbuild.execution import entry
from modelbuild.execution.cache import ACTIONS, CONTENTS
from modelbuild.execution.folder_store import FolderStore

_SECONDS_TO_FINISH_A_WRITE = 3600


class Usage(NamedTuple):
    entries: int
    bytes: int


class _File(NamedTuple):
    used: float
    size: int
    path: Path


def usage(store: FolderStore) -> Usage:
    entries = list(_files(store, ACTIONS))
    return Usage(len(entries), sum(file.size for file in (*entries, *_files(store, CONTENTS))))


def prune(store: FolderStore, *, most_bytes: float = math.inf, most_seconds: float = math.inf) -> None:
    """Keep the most recently used entries that are whole and within both limits, and the files that they name."""
    now = time.time()
    entries = sorted(_files(store, ACTIONS), reverse=True)
    contents = {file.path.name: file for file in _files(store, CONTENTS)}
    kept: set[_File] = set()
    total = 0
    for file in entries:
        needed = _needs(file, contents) - kept
        total += sum(part.size for part in needed)
        if total > most_bytes or now - file.used > most_seconds:
            break
        kept |= needed
    for file in {*entries, *contents.values()} - kept:
        if not (file.path.name.startswith(".") and now - file.used < _SECONDS_TO_FINISH_A_WRITE):
            file.path.unlink(missing_ok=True)


def _needs(file: _File, contents: dict[str, _File]) -> set[_File]:
    """An entry with the files that it names, or nothing if it is damaged or lacks one."""
    with suppress(FileNotFoundError, KeyError):
        if blobs := entry.decode(file.path.name, file.path.read_bytes()):
            return {file, *(contents[blob.digest] for blob in blobs)}
    return set()


def _files(store: FolderStore, area: str) -> Iterator[_File]:
    for path in (store.root / area).glob("*/*"):
        with suppress(FileNotFoundError):
            status = path.stat()
            yield _File(status.st_mtime, status.st_size, path)
