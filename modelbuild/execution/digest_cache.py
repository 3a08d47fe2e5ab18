"""What has been worked out from files' contents, kept for as long as each file stays as it was."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Stamp: TypeAlias = list[int] | None

_FORMAT = 3  # raise it when any fact comes to be computed differently
_SECOND = 10**9
# A file can change twice within one tick of its file system's clock and keep its stamp.
_FINE_TICK, _COARSE_TICK = _SECOND // 50, 2 * _SECOND


# Unlike Path's own, these do not raise for a name that is too long, which a damaged model may hold.
is_file, is_dir = os.path.isfile, os.path.isdir


def sha256(path: Path) -> str:
    with path.open("rb", buffering=0) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp(path: str | Path, *, follow_symlinks: bool = True) -> Stamp:
    """Returns what changes whenever a file is written or replaced, even with its old content. None if it is absent."""
    try:
        return _stamp(os.stat(path, follow_symlinks=follow_symlinks))  # noqa: PTH116 - pathlib would double the time
    except OSError:
        return None


def joint_stamp(stamps: Iterable[Stamp]) -> list[int]:
    """Returns a stamp that changes when any of some files does. Its times are the latest of theirs."""
    sizes, modified, changed, _ = columns = tuple(zip(*filter(None, stamps), strict=True))
    return [len(sizes), max(modified), max(changed), hash(columns)]


class DigestCache:
    """Facts about files, by size, times and inode. Losing it costs time and nothing else."""

    def __init__(self, store: Path | None = None, *, read_only: bool = False) -> None:
        self._store = None if read_only else store
        self._files: dict[str, dict[str, Any]] = _load(store) if store else {}
        self._changed = False

    def digest(self, path: Path) -> str | None:
        """The SHA-256 of a file, or None where there is no regular file. Reading a pipe might never end."""
        try:
            status = path.stat()
        except (OSError, ValueError):
            return None
        return self.digest_as_of(path, status)

    def digest_as_of(self, path: Path, status: os.stat_result | None) -> str | None:
        """As `digest`, for a caller that has looked at the file already."""
        return self._fact_as_of(path, _stamp(status), "sha256", sha256) if status and S_ISREG(status.st_mode) else None

    def fact(self, path: Path, name: str, compute: Callable[[Path], T]) -> T:
        """`compute(path)`, which must be JSON and depend on the file's content alone."""
        return self._fact_as_of(path, _stamp(path.stat()), name, compute)

    def fact_of_folder(
        self, folder: Path, name: str, compute: Callable[[], T], stamp_behind: Callable[[T], list[int]]
    ) -> T:
        """A fact that itself shows which of a folder's files it rests on. `stamp_behind` gives their `joint_stamp`."""
        value: T
        with suppress(LookupError, ValueError, TypeError):
            then, value = self._files[str(folder)][name]
            if then == stamp_behind(value):
                return value
        value = compute()
        if _is_settled(current := stamp_behind(value)):
            self._keep(folder, self._files.get(str(folder), {}) | {name: [current, value]})
        return value

    def must_read(self, path: Path) -> bool:
        """Whether this is a file that is new, or has been touched."""
        return is_file(path) and self._files.get(str(path), {}).get("stamp") != _stamp(path.stat())

    def record(self, path: Path, digest: str, written: os.stat_result) -> None:
        """Note the digest of a file that this process has just renamed, unless another has replaced it since."""
        with suppress(FileNotFoundError):
            if os.path.samestat(status := path.stat(), written) and status.st_mtime_ns == written.st_mtime_ns:
                self._keep(path, {"stamp": _stamp(status), "sha256": digest})

    def save(self) -> None:
        if not (self._store and self._changed):
            return
        files = {name: facts for name, facts in self._files.copy().items() if is_file(name) or is_dir(name)}
        with suppress(OSError):  # a torn file is not JSON, so the next build starts an empty one
            self._store.unlink(missing_ok=True)  # ext4 goes to the disk at once for a file that is overwritten
            self._store.write_bytes(json.dumps({"format": _FORMAT, "files": files}).encode())

    def _fact_as_of(self, path: Path, current: list[int], name: str, compute: Callable[[Path], T]) -> T:
        facts = self._files.get(str(path), {})
        if facts.get("stamp") != current:
            facts = {"stamp": current}
        if name not in facts:
            settled = _is_settled(current)
            facts[name] = compute(path)
            if settled:
                self._keep(path, facts)
        value: T = facts[name]
        return value

    def _keep(self, path: Path, facts: dict[str, Any]) -> None:
        self._files[str(path)] = facts
        self._changed = True


def _load(store: Path) -> dict[str, dict[str, Any]]:
    try:
        stored = json.loads(store.read_bytes())
        files = stored["files"].items() if stored["format"] == _FORMAT else ()
        return {name: facts for name, facts in files if isinstance(facts, dict)}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}


def _stamp(status: os.stat_result) -> list[int]:
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def _is_settled(current: list[int]) -> bool:
    now, (_, *times, _) = time.time_ns(), current
    return all(abs(now - then) > (_FINE_TICK if then % _SECOND else _COARSE_TICK) for then in times)
