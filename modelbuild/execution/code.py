"""The code that a stage can reach, remembered for as long as none of it changes."""

import os
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from modelbuild.execution.digest_cache import DigestCache, Stamp, joint_stamp, stamp

if TYPE_CHECKING:
    from modelbuild.execution.import_graph import ImportGraph

PACKAGE = Path(__file__).parent.parent
_PREFIX = f"{PACKAGE}/"


class Reach(NamedTuple):
    """What can bear on a stage's results."""

    files: Sequence[str]  # the modules that it can import, and the data files beside them
    digest: str  # of those files
    foreign: Sequence[str]  # the top-level names that they import from outside modelbuild


# With the package's folders, whose stamps change when a module comes or goes, and an import may then mean another.
_Finding: TypeAlias = tuple[Reach, list[str]]


class Code:
    """The sources of this package, each as it was when this object first looked at it."""

    def __init__(self, digest_cache: DigestCache) -> None:
        self._digest_cache = digest_cache
        self._first_stamp = cache(_stamp_of)
        self._names: list[str] = []

    def pin(self) -> None:
        """Looks at all of them, so that `has_changed` sees an edit to whatever a worker loads from now on."""
        self._names = self._names or list(filter(self._first_stamp, _names_under("")))

    def has_changed(self, reach: Reach) -> bool:
        return any(_stamp_of(file) != self._first_stamp(file) for file in reach.files)

    def reach(self, root: str, folders: Sequence[str]) -> Reach:
        """From the module `root`. Where the code picks a frontend or a target by name, only `folders` count."""
        name, find = " ".join([root, *folders]), partial(self._found, root, folders)
        return Reach(*self._digest_cache.fact_of_folder(PACKAGE, name, find, self._stamp_behind)[0])

    def _found(self, root: str, folders: Sequence[str]) -> _Finding:
        modules, foreign = self._imports.reachable(root, folders)
        files = self._imports.files_of(modules)
        return Reach(files, self._imports.digest(files), sorted(foreign)), list(filter(_is_folder, self._names))

    def _stamp_behind(self, finding: _Finding) -> list[int]:
        (files, _, _), every_folder = finding
        return joint_stamp(map(self._first_stamp, [*files, *every_folder]))

    @cached_property
    def _imports(self) -> "ImportGraph":
        from modelbuild.execution.import_graph import ImportGraph  # a build with nothing to do reads no source

        self.pin()
        return ImportGraph(PACKAGE, [name for name in self._names if not _is_folder(name)])


def _stamp_of(name: str) -> Stamp:
    return stamp(_PREFIX + name)


def _is_folder(name: str) -> bool:
    return name[-1:] in ("", "/")


def _names_under(folder: str) -> Iterator[str]:
    """Yields a folder before it is listed, and then all that is in it."""
    yield folder
    with os.scandir(_PREFIX + folder) as entries:
        for entry in entries:
            if entry.name == "__pycache__" or entry.name.startswith("."):
                continue
            if entry.is_dir():
                yield from _names_under(f"{folder}{entry.name}/")
            else:
                yield folder + entry.name
