"""File nodes that go by exact content. SCons' own can miss a change, and hash a model on every build."""

from __future__ import annotations

from pathlib import Path
from typing import Any, TypeAlias

import SCons.CacheDir
import SCons.Node.FS

from modelbuild.scons.context import session

SConsNode: TypeAlias = Any


_paths: dict[str, Path] = {}  # parsing them is much of a build with nothing to do


def path_at(name: str) -> Path:
    return _paths.get(name) or _paths.setdefault(name, Path(name))


def path_of(node: SConsNode) -> Path:
    return path_at(node.get_abspath())


def file_at(env: Any, path: Path) -> SConsNode:
    """The file node for an absolute path."""
    _paths[str(path)] = path
    return env.fs.File(str(path))


def action_of(node: SConsNode) -> Any:
    """The `StepAction` that writes this file, or None."""
    return getattr(node.attributes, "modelbuild_action", None)


def tracked(node: SConsNode) -> SConsNode:
    """Make a file node a `TrackedFile`, in place, as SCons itself turns an Entry into a File."""
    if type(node) is SCons.Node.FS.File:
        node.__class__ = TrackedFile
        node.ninfo = node.new_ninfo()  # which may hold a digest of SCons' own kind, if another builder came first
        node.Decider(_content_differs)
        node.attributes.keep_targetinfo = True  # to free a little memory, SCons would judge it a second time
    return node


def _content_differs(dependency: SConsNode, target: SConsNode, recorded: Any, repo_node: SConsNode = None) -> bool:
    return bool(dependency.get_csig() != getattr(recorded, "csig", None))


class TrackedFile(SCons.Node.FS.File):  # type: ignore[misc]
    """A file that a step reads or writes. Its content signature is its SHA-256, from the digest cache."""

    __slots__ = ()

    def get_max_drift_csig(self) -> str | None:
        """SCons asks this before it hashes a file, and would otherwise trust an old date alone."""
        if (action := action_of(self)) and (written := action.written.get(self)):
            return str(written)  # and not what a second scons may have put there since
        try:
            return session().digest_cache.digest_as_of(path_of(file := self.rfile()), file.stat())
        except OSError:
            return None  # SCons then reads the file itself, and reports the failure

    def built(self) -> None:
        super().built()
        if action := action_of(self):
            action.written.pop(self, None)

    def remove(self) -> bool | None:
        """`scons -c` leaves a file of the user's that has a target's name."""
        action = action_of(self)
        return None if action and path_of(self) in action.conflicts() else super().remove()

    def builder_set(self, builder: Any) -> None:
        super().builder_set(builder)
        self.Decider(_content_differs)

    def srcnode(self) -> SConsNode:
        """The inherited one wants the original to be of this very class."""
        return next((folder.File(f"./{self.name}") for folder in self.dir.srcdir_list()), self)

    def get_stored_implicit(self) -> list[SConsNode] | None:
        """`--implicit-cache` would miss a new sample, and save no time over the digest cache."""
        return None if action_of(self) else super().get_stored_implicit()

    # SCons would draw up a record of how each file is built, though only a file that it then builds needs one.

    def make_ready(self) -> None:
        pass

    def prepare(self) -> None:
        if self.get_state() != SCons.Node.up_to_date:
            if not action_of(self):  # its builder may need the default environment, which two jobs cannot make at once
                self.get_build_env().get_CacheDir()
            super().prepare()

    def is_up_to_date(self) -> bool:
        """An output that was edited or damaged since it was written is stale too."""
        if not super().is_up_to_date():
            return False
        recorded = getattr(self.rfile().get_stored_info().ninfo, "csig", None)
        return not action_of(self) or recorded == self.get_csig()

    # A step's outputs are cached together and verified, in place of SCons' entry for each file.

    def retrieve_from_cache(self) -> bool:
        action = action_of(self)
        return bool(action.retrieve(self) if action else super().retrieve_from_cache())

    def push_to_cache(self) -> None:
        if not action_of(self):  # the action itself stores what it has built
            super().push_to_cache()

    def visited(self) -> None:
        if not self.has_builder():
            if digest := self.get_max_drift_csig():
                self.get_ninfo().csig = digest  # for the records of what is built from it. Its own is never read
        elif not (action := action_of(self)):
            super().visited()
        else:
            if SCons.CacheDir.cache_force:
                action.store_up_to_date(self)
            if self.get_state() == SCons.Node.executed:  # else SCons would only record again what it has
                self._record()

    def _record(self) -> None:
        """Enters a step's output in the signature file, with no entry of SCons' own for `--cache-force`."""
        ninfo = self.get_ninfo()
        if digest := self.get_max_drift_csig():
            ninfo.csig = digest
        ninfo.timestamp, ninfo.size = self.get_timestamp(), self.get_size()
        SCons.Node.store_info_map[self.store_info](self)
