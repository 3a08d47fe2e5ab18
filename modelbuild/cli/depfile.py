"""A depfile: the Make rule that tells Ninja, CMake or Make which files a conversion reads."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from modelbuild.base.errors import UsageError
from modelbuild.base.files import folders_under
from modelbuild.base.messages import shown
from modelbuild.base.scripts import is_script
from modelbuild.execution import guard
from modelbuild.execution.atomic_outputs import AtomicOutputs
from modelbuild.execution.digest_cache import DigestCache
from modelbuild.execution.inputs import files_of_model
from modelbuild.plan.markers import Marker
from modelbuild.plan.step import Step, sources_of

_FIRST_LINE = rb"\A[^\n]+: \\\n  \S"  # which must serve as the marker, since Ninja allows no comment
_UNSPELLABLE = re.compile(r"[\n\r\t;|]|\\\Z")


class Depfile:
    """Made before the build, so that a bad path is refused at once, and written after it."""

    def __init__(self, path: Path, target: str, steps: Sequence[Step], also_read: Iterable[Path] = ()) -> None:
        self._path = path.absolute()
        read = sorted({*also_read, *_read_by(steps)})
        written = {os.path.realpath(file) for step in steps for file in step.output_paths}
        if os.path.realpath(path) in written:
            raise UsageError(f"{shown(path)} is one of the files to be built. Choose another name for --depfile.")
        guard.refuse(guard.conflicts({self._path: Marker(self._path, _FIRST_LINE)}, read))
        self._text = rule(target, [file.as_posix() for file in read])

    def write(self) -> None:
        with AtomicOutputs([self._path]) as drafts:
            drafts.paths[self._path].write_bytes(os.fsencode(self._text))
            drafts.commit()


def rule(target: str, prerequisites: Sequence[str]) -> str:
    """Each prerequisite also gets an empty rule, as with `gcc -MP`. Make would otherwise stop once one is deleted."""
    # Make takes the rule for an assignment if its first prerequisite has an equals sign.
    names = sorted(map(_escaped, prerequisites), key=lambda name: "=" in name)
    return " \\\n  ".join([f"{_escaped(target)}:", *names]) + "\n" + "".join(f"\n{name}:\n" for name in names)


def _read_by(steps: Sequence[Step]) -> set[Path]:
    """Lists folders as well as files, since a folder's date is what changes when a sample is added."""
    models, digest_cache = {path for step in steps for path in step.models}, DigestCache()
    read: set[Path] = set()
    for given in sources_of(steps):
        if given.is_dir():
            read.update(folders_under(given))
        has_more = given in models or given.is_dir() or is_script(given)
        read.update(files_of_model(given, digest_cache) if has_more else [given])
    return set(filter(Path.exists, read))  # Ninja would always rebuild for an optional file that is absent


def _escaped(name: str) -> str:
    if found := _UNSPELLABLE.search(name):
        raise UsageError(f"{name!r} has {found[0]!r} in it, which a depfile cannot hold. Rename it.")
    drive, rest = os.path.splitdrive(name)
    return drive + re.sub(r"(\\*)([ #:])", r"\1\1\\\2", rest).replace("$", "$$")
