"""The code that a stage can reach, remembered for as long as no file of this package changes."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from modelbuild.execution.digest_cache import DigestCache, joint_stamp, stamp

if TYPE_CHECKING:
    from modelbuild.execution.import_graph import ImportGraph

PACKAGE = Path(__file__).parent.parent


class Reach(NamedTuple):
    """What can bear on a stage's results."""

    files: Sequence[str]  # the modules that it can import, and the data files beside them
    digest: str  # of those files
    foreign: Sequence[str]  # the top-level names that they import from outside modelbuild


class Code:
    """The sources of this package, as they were when this object was made."""

    def __init__(self, digest_cache: DigestCache) -> None:
        self._digest_cache = digest_cache
        self._root = str(PACKAGE)
        self._stamps = {file: stamp(f"{self._root}/{file}") for file in _files_under(self._root)}
        self._stamp = joint_stamp(self._stamps.values())

    def has_changed(self, reach: Reach) -> bool:
        return any(stamp(f"{self._root}/{file}") != self._stamps.get(file) for file in reach.files)

    def reach(self, root: str, folders: Sequence[str]) -> Reach:
        """From the module `root`. Where the code picks a frontend or a target by name, only `folders` count."""
        name = " ".join([root, *folders])
        return Reach(*self._digest_cache.fact_as_of(PACKAGE, self._stamp, name, lambda _: self._found(root, folders)))

    def _found(self, root: str, folders: Sequence[str]) -> Reach:
        modules, foreign = self._imports.reachable(root, folders)
        files = self._imports.files_of(modules)
        return Reach(files, self._imports.digest(files), sorted(foreign))

    @cached_property
    def _imports(self) -> "ImportGraph":
        from modelbuild.execution.import_graph import ImportGraph  # a build with nothing to do reads no source

        return ImportGraph(PACKAGE, list(self._stamps))


def _files_under(folder: str, prefix: str = "") -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name == "__pycache__" or entry.name.startswith("."):
                continue
            if entry.is_dir():
                yield from _files_under(entry.path, f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name
