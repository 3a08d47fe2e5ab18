"""One call of a builder, with SCons' conventions for paths and keywords applied."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import SCons.Errors
import SCons.Node.FS
import SCons.Util

from modelbuild.base.errors import ModelError, UsageError
from modelbuild.base.mentions import Language, spoken
from modelbuild.base.messages import displayable
from modelbuild.plan.command import names_file
from modelbuild.plan.step import Step, sources_of
from modelbuild.scons import context, graph
from modelbuild.scons.declaration import Declaration
from modelbuild.scons.nodes import SConsNode, path_at, path_of
from modelbuild.spec import options
from modelbuild.spec.kinds import Unfit


class BuilderCall:
    def __init__(self, env: Any, target: Any, source: Any, keywords: dict[str, Any]) -> None:
        overrides = {name: value for name, value in keywords.items() if name.isupper()}
        self.env = env.Override(overrides)
        self.keywords = {name: value for name, value in keywords.items() if name not in overrides}
        if target is None or source is None:
            raise UsageError("an argument is missing, expected a target and a source")
        try:
            (self.target,) = self._paths(target)
            groups = source if isinstance(source, Mapping) else {None: source}
            self.sources_by_name = {name: self._nodes(group) for name, group in groups.items()}
        except (Unfit, ValueError):
            raise UsageError("the target must be one path, and each source a path or a node") from None
        self.is_dict = isinstance(source, Mapping)
        self.declaration = Declaration([node for nodes in self.sources_by_name.values() for node in nodes])

    @property
    def sources(self) -> list[SConsNode]:
        if self.is_dict:
            raise UsageError("the source is a dict, expected a path, a node or a list of those")
        return self.sources_by_name[None]

    def options(self, table: options.Table) -> dict[str, Any]:
        given = dict(self.keywords)
        if SCons.Util.is_Sequence(command := given.get("runner")):
            given["runner"] = [self._word(word) for word in SCons.Util.flatten(command)]
        resolved = options.resolve(table, given, self.locate)
        if lock := resolved.get("lock"):
            resolved["lock"] = self.in_source_folder(lock)
        return resolved

    def in_source_folder(self, value: Any) -> Path:
        """Where a file for version control belongs under a VariantDir, even before it is written."""
        return path_of(self.env.fs.Entry(str(self._paths(value)[0])).srcnode())

    def locate(self, value: Any) -> list[Path]:
        """The files or folders to read for some paths or nodes."""
        return [path_of(node) for node in self._nodes(value)]

    def work_folder(self) -> Path:
        """The folder under `$MODELBUILD_DIR` that stands for the target's own."""
        return _mirrored(self.target.parent, path_of(self.env.fs.Top), self._paths(self.env["MODELBUILD_DIR"])[0])

    def declare(self, steps: Sequence[Step]) -> None:
        """Add steps to SCons' graph. One that is there already is shared."""
        sources_of(steps)  # for its error, which is clearer than the cycle that SCons would find
        if steps and not steps[0].output_paths[0].exists():
            context.expect_work(self.env)
        for step in steps:
            graph.declare(self.env, step).declarations.add(self.declaration)
        self.declaration.steps += steps

    def nodes(self, files: Iterable[Path]) -> Any:
        """Declared files, as a builder returns them."""
        return SCons.Node.NodeList([self.env.fs.File(str(file)) for file in files])

    def _word(self, word: Any) -> Any:
        """A command's word, as a path if it names a file that exists or is built. Commands run in the top folder."""
        if not word or not isinstance(word, str | os.PathLike | SCons.Node.FS.Base):
            return word
        literal = word.replace("$", "$$") if isinstance(word, str) else word  # it may be a shell's own variable
        path, top = self._path(literal), path_of(self.env.fs.Top)
        if isinstance(word, SCons.Node.FS.File) or self._is_file(path):
            return self.locate(path)[0]
        text = os.fspath(word) if isinstance(word, str | os.PathLike) else str(path)
        return str(path.relative_to(top)) if Path(text).is_absolute() and path.is_relative_to(top) else text

    def _is_file(self, path: Path) -> bool:
        """Makes no node, since most words are no paths."""
        folder, names = self.env.fs.get_root(path.drive), list(path.parts[1:])
        while len(names) > 1 and isinstance(inner := folder.entries.get(os.path.normcase(names[0])), SCons.Node.FS.Dir):
            folder = inner
            del names[0]
        places = [place for original in (folder, *folder.srcdir_list()) for place in original.get_all_rdirs()]
        node = folder.entries.get(os.path.normcase("/".join(names)))
        is_built = node is not None and node.has_explicit_builder()
        return is_built or any(names_file(path_of(place).joinpath(*names)) for place in places)

    def _nodes(self, value: Any) -> list[SConsNode]:
        return [_original(self.env.fs.Dir(str(path.parent)), path.name) for path in self._paths(value)]

    def _paths(self, value: Any) -> list[Path]:
        return [self._path(entry) for entry in SCons.Util.flatten([value])]

    def _path(self, entry: Any) -> Path:
        """Without making a node, since a target's stem is no file, and may share its name with a folder."""
        if isinstance(entry, SCons.Node.FS.Base):
            return path_of(entry)
        if not isinstance(entry, str | os.PathLike) or not entry:
            raise Unfit
        name = self.env.subst(entry) if isinstance(entry, str) and "$" in entry else os.fspath(entry)
        if name.lower().startswith(("http://", "https://")):
            raise UsageError(f"{name} is a URL, and a path was expected. Download the file first.")
        base = self.env.fs.Top if name.startswith("#") else self.env.fs.getcwd()
        relative = name[1:].lstrip("/" + os.sep) if name.startswith("#") else name
        return path_at(os.path.normpath(os.path.join(base.get_abspath(), relative)))  # noqa: PTH118 - it is quicker


def as_method(name: str, builder: Callable[[BuilderCall], Any]) -> Callable[..., Any]:
    """A builder as a method of environments, whose errors name the line that called it."""

    def method(env: Any, target: Any = None, source: Any = None, **keywords: Any) -> Any:
        try:
            call = BuilderCall(env, target, source, keywords)
            nodes = builder(call)
        except ModelError as error:
            message = displayable(spoken(str(error), Language.KEYWORDS))
            raise SCons.Errors.StopError(f"{_caller()}: {name}: {message.rstrip()}") from None
        call.declaration.returns(nodes)
        return nodes

    return method


@cache
def _mirrored(folder: Path, top: Path, work: Path) -> Path:
    if folder.is_relative_to(top):
        return work / folder.relative_to(top)
    return work / ".outside" / hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]


def _original(folder: SConsNode, name: str) -> SConsNode:
    """A source where it really is. A node under a VariantDir would get a hard link, which ONNX readers refuse."""
    originals = folder.srcdir_list()
    for place in (folder, *originals):
        if (generated := place.entries.get(os.path.normcase(name))) and generated.has_explicit_builder():
            return generated
    places = [place for original in originals or [folder] for place in original.get_all_rdirs()]
    return next((place for place in places if path_at(place.entry_abspath(name)).exists()), folder).Entry(f"./{name}")


def _caller() -> str:
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("SCons.Util"):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}"
