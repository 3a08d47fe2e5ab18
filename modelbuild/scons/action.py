"""The SCons action that carries out one step."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import SCons.Action
import SCons.CacheDir
import SCons.Errors
import SCons.Node.FS
import SCons.Script
import SCons.Subst

from modelbuild.errors import ModelError
from modelbuild.execution import inputs
from modelbuild.execution.memo import is_file
from modelbuild.execution.settings import Settings
from modelbuild.execution.signature import Job
from modelbuild.plan.step import PUBLISH, Step
from modelbuild.scons import context
from modelbuild.scons.context import session
from modelbuild.scons.nodes import Node, TrackedFile, action_of, path_of, tracked


class StepAction(SCons.Action.FunctionAction):  # type: ignore[misc]
    def __init__(self, step: Step) -> None:
        # FunctionAction's own constructor does nothing but hash bytecode, which differs from Python to Python.
        super(SCons.Action.FunctionAction, self).__init__()
        self.step = step
        self.execfunction = self._execute
        self._retrieved = False
        self._handled = False

    def __str__(self) -> str:
        """What `--debug=explain` shows of an action that has changed."""
        options = ", ".join(f"{name}={value!r}" for name, value in self.step.options.items() if value is not None)
        return f"{self.step.name}({options})"

    def strfunction(self, target: list[Node], source: list[Node], env: Any, executor: Any = None) -> str:
        if self.step.stage == PUBLISH:
            return ""
        named = env.Override({"MODELBUILD_STEP": self.step.name})
        return str(named.subst("$MODELBUILD_COMSTR", SCons.Subst.SUBST_RAW, target, source))

    def get_presig(self, target: list[Node], source: list[Node], env: Any, executor: Any = None) -> bytes:
        """With the names of the scanned files, since SCons compares only their contents and misses a renaming."""
        scanned = [node.get_internal_path() for node in target[0].implicit or ()]
        try:
            return session().recipe(self.step, context.settings(env)) + ascii(scanned).encode()
        except ModelError as error:
            raise SCons.Errors.StopError(str(error)) from None

    def get_implicit_deps(self, target: list[Node], source: list[Node], env: Any, executor: Any = None) -> list[Node]:
        """The files in folders and beside models. SCons asks again once a generated source has been built."""
        if not target[0].exists() or any(map(session().memo.must_read, self.step.models)):
            self._expect(env)
        given = {path_of(node): tracked(node.disambiguate()) for node in source if isinstance(node, SCons.Node.FS.Base)}
        external = [path for path in self.step.input_paths if not (path in given and action_of(given[path]))]
        found = dict.fromkeys(file for path in external for file in self._files_of(env, path) if file not in given)
        return [tracked(env.fs.File(str(file))) for file in found if is_file(file) or _is_generated(env, file)]

    def retrieve(self, target: Node) -> bool:
        """SCons asks for each target in turn, and the first one brings them all."""
        if path_of(target) == self.step.output_paths[0]:
            self._retrieved = self._handled = SCons.Action.execute_actions and self._retrieve(target)
        return self._retrieved

    def store_up_to_date(self, target: Node) -> None:
        """For `--cache-force`. The notes are long gone."""
        if not self._handled and SCons.Action.execute_actions:
            self._handled = True
            settings = _settings(target)
            session().store(self._job(target, settings), settings, [])

    def _expect(self, env: Any) -> None:
        """Start a worker while the inputs are hashed. If a cache then spares it, it has delayed nothing."""
        if context.is_building():
            with suppress(ModelError, OSError):  # the step itself will meet this, and report it
                session().expect(self.step, context.settings(env))

    def _files_of(self, env: Any, given: Path) -> Iterator[Path]:
        node = env.fs.Entry(str(given))
        if isinstance(node, SCons.Node.FS.Dir):
            yield from sorted(_generated_files(node))
        with suppress(OSError):  # the step itself will meet this, and report it
            yield from inputs.files_of(self.step, given, session().memo)

    def _job(self, target: Node, settings: Settings) -> Job:
        files = [child for child in target.children() if isinstance(child, TrackedFile)]
        return session().job(self.step, settings, {path_of(file): file.get_csig() for file in files if file.exists()})

    def _retrieve(self, target: Node) -> bool:
        try:
            settings = _settings(target)
            notes = session().retrieve(self._job(target, settings), settings)
        except (ModelError, OSError) as error:
            raise _failure(target, error) from None
        if notes is None:
            return False
        if SCons.CacheDir.cache_show:
            target.build(presub=False, execute=False)
        elif SCons.Action.print_actions:
            env = target.get_build_env()
            show = env.get("PRINT_CMD_LINE_FUNC") or self.print_cmd_line
            show(f"Retrieved `{target.get_internal_path()}' from cache", [target], target.sources, env)
        self._show(notes)
        return True

    def _execute(self, target: list[Node], source: list[Node], env: Any) -> Any:
        self._handled = True
        try:
            settings = _settings(target[0])
            job = self._job(target[0], settings)
            notes = session().run(job, settings)
            self._show(notes)
            session().store(job, settings, notes)
        except (ModelError, OSError) as error:
            return _failure(target[0], error)
        return None

    def _show(self, notes: list[str]) -> None:
        from modelbuild.execution.runner import note_lines

        sys.stderr.write(note_lines(self.step, notes))


def _settings(target: Node) -> Settings:
    return context.settings_with_caches(target.get_build_env(), cached=not target.nocache)


def _failure(target: Node, error: Exception) -> Any:
    from modelbuild.execution.call import explain

    return SCons.Errors.BuildError(target, explain(error), status=2)


def _is_generated(env: Any, file: Path) -> bool:
    try:
        return bool(env.fs.File(str(file), create=False).has_builder())
    except (SCons.Errors.UserError, TypeError):  # SCons has no such node, or knows it as something else
        return False


def _generated_files(folder: Node) -> Iterator[Path]:
    """What other builders are to write in a folder."""
    for name, entry in folder.entries.items():
        if inputs.is_visible(name):
            if isinstance(entry, SCons.Node.FS.Dir):
                yield from _generated_files(entry)
            elif entry.has_builder():
                yield path_of(entry)
