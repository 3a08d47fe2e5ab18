"""The SCons action that carries out one step."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import SCons.Action
import SCons.CacheDir
import SCons.Errors
import SCons.Node.FS
import SCons.Script
import SCons.Subst

from modelbuild.base.errors import ModelError
from modelbuild.base.files import files_under, is_visible
from modelbuild.base.mentions import Language, spoken
from modelbuild.base.messages import encodable
from modelbuild.execution import inputs
from modelbuild.execution.digest_cache import is_file
from modelbuild.execution.settings import Settings
from modelbuild.execution.signature import Job
from modelbuild.plan.step import PUBLISH, Step, dependents, published_by
from modelbuild.scons import context
from modelbuild.scons.context import session
from modelbuild.scons.declaration import Declaration
from modelbuild.scons.nodes import SConsNode, TrackedFile, action_of, path_of, tracked

if TYPE_CHECKING:
    from modelbuild.execution.call import StepResult


class StepAction(SCons.Action.FunctionAction):  # type: ignore[misc]
    def __init__(self, step: Step) -> None:
        # FunctionAction's own constructor does nothing but hash bytecode, which differs from Python to Python.
        super(SCons.Action.FunctionAction, self).__init__()
        self.step = step
        self.execfunction = self._execute
        self.declarations: set[Declaration] = set()  # the calls that need this step
        self.written: dict[SConsNode, str] = {}  # the digests of the outputs, until SCons has recorded them
        self._generated_folders: list[Path] = []
        self._retrieved = False
        self._handled = False

    def __str__(self) -> str:
        """What `--debug=explain` shows of an action that has changed."""
        options = ", ".join(f"{name}={value!r}" for name, value in self.step.options.items() if value is not None)
        return f"{self.step.name}({options})"

    def strfunction(self, target: list[SConsNode], source: list[SConsNode], env: Any, executor: Any = None) -> str:
        if self.step.stage == PUBLISH:
            return ""
        named = env.Override({"MODELBUILD_STEP": self.step.name})
        return encodable(named.subst("$MODELBUILD_COMSTR", SCons.Subst.SUBST_RAW, target, source), sys.stdout)

    def get_presig(self, target: list[SConsNode], source: list[SConsNode], env: Any, executor: Any = None) -> bytes:
        """With the names of the scanned files, since SCons compares only their contents and misses a renaming."""
        scanned = [node.get_internal_path() for node in target[0].implicit or ()]
        try:
            generated = [_listing(folder) for folder in self._generated_folders]
            return session().recipe(self.step, context.python(env)) + ascii([scanned, generated]).encode()
        except (ModelError, OSError) as error:
            raise SCons.Errors.StopError(_explained(error)) from None

    def get_implicit_deps(
        self, target: list[SConsNode], source: list[SConsNode], env: Any, executor: Any = None
    ) -> list[SConsNode]:
        """The files in folders and beside models. SCons asks again once a generated source has been built."""
        is_next = not target[0].exists() and all(node.exists() for node in source)
        if is_next or any(map(session().digest_cache.must_read, self.step.models)):
            self._expect(env)
        given = {path_of(node): tracked(node.disambiguate()) for node in source if isinstance(node, SCons.Node.FS.Base)}
        external = [path for path in self.step.input_paths if not (path in given and action_of(given[path]))]
        if not external:
            return []
        generated = [node for path in external for node in _generated_nodes(env.fs.Entry(str(path)))]
        # A node's digest would be taken before the folder's builder has run, so `get_presig` reads those files itself.
        folders = [node for node in generated if isinstance(node, SCons.Node.FS.Dir)]
        target[0].add_prerequisite(folders)
        self._generated_folders = list(map(path_of, folders))
        found = [path_of(node) for node in generated if node not in folders]
        found += [file for path in external for file in self._files_of(path)]
        wanted = [file for file in dict.fromkeys(found) if is_file(file) or _is_generated(env, file)]
        return [tracked(env.fs.File(str(file))) for file in wanted if file not in given]

    def conflicts(self) -> dict[Path, str]:
        """The files that must be left alone, of this step and of all that were declared with it."""
        return {path: why for declaration in self.declarations for path, why in declaration.conflicts.items()}

    def retrieve(self, target: SConsNode) -> bool:
        """SCons asks for each target in turn, and the first one brings them all."""
        if path_of(target) == self.step.output_paths[0]:
            self._retrieved = self._handled = SCons.Action.execute_actions and self._retrieve(target)
        return self._retrieved

    def store_up_to_date(self, target: SConsNode) -> None:
        """For `--cache-force`. The notes are long gone."""
        if not self._handled and SCons.Action.execute_actions:
            self._handled = True
            settings, outputs = self._settings(target), target.get_executor().get_all_targets()
            session().store(self._job(target, settings), settings, [file.get_csig() for file in outputs])

    def _expect(self, env: Any) -> None:
        """Start a worker while the inputs are hashed. If a cache then spares it, it has delayed nothing."""
        if context.is_building():
            with suppress(ModelError, OSError):  # the step itself will meet this, and report it
                session().expect([self.step], context.settings(env))

    def _files_of(self, given: Path) -> list[Path]:
        try:
            files = inputs.files_of(self.step, given, session().digest_cache)
        except OSError:
            return []  # the step itself will meet this, and report it
        if given in self.step.models and files[1:]:  # the guard explains this better than SCons explains a cycle
            outputs = {path for call in self.declarations for step in call.steps for path in step.output_paths}
            files = [file for file in files if file not in outputs]
        return [file for file in files if not any(map(file.is_relative_to, self._generated_folders))]

    def _job(self, target: SConsNode, settings: Settings) -> Job:
        files = [child for child in target.children() if isinstance(child, TrackedFile)]
        return session().job(self.step, settings, {path_of(file): file.get_csig() for file in files if file.exists()})

    def _guarded_job(self, target: SConsNode, settings: Settings) -> Job:
        from modelbuild.execution.guard import refuse

        refuse(self.conflicts())
        return self._job(target, settings)

    def _settings(self, target: SConsNode) -> Settings:
        uncached = target.nocache or any(declaration.is_uncached for declaration in self.declarations)
        return context.settings_with_caches(target.get_build_env(), cached=not uncached)

    def _retrieve(self, target: SConsNode) -> bool:
        try:
            settings = self._settings(target)
            with self._showing_progress():
                result = session().retrieve(self._guarded_job(target, settings), settings)
        except (ModelError, OSError) as error:
            raise _failure(target, error) from None
        if result is None:
            return False
        if SCons.CacheDir.cache_show:
            target.build(presub=False, execute=False)
        elif SCons.Action.print_actions:
            env = target.get_build_env()
            show = env.get("PRINT_CMD_LINE_FUNC") or self.print_cmd_line
            line = encodable(f"Retrieved `{target.get_internal_path()}' from cache", sys.stdout)
            show(line, [target], target.sources, env)
        self._finish(target.get_executor().get_all_targets(), result)
        return True

    def _execute(self, target: list[SConsNode], source: list[SConsNode], env: Any) -> Any:
        self._handled = True
        try:
            settings = self._settings(target[0])
            later = [step for call in self.declarations for step in dependents(self.step, call.steps)]
            session().expect([self.step, *later], settings)
            why = _reasons(target[0]) if settings.verbose else ()
            with self._showing_progress():
                result = session().run(self._guarded_job(target[0], settings), settings, published_by(later), why)
            self._finish(target, result)
        except (ModelError, OSError) as error:
            return _failure(target[0], error)
        return None

    def _showing_progress(self) -> AbstractContextManager[None]:
        from modelbuild.console.display import showing

        return showing(self.step.title) if SCons.Action.print_actions else nullcontext()

    def _finish(self, outputs: list[SConsNode], result: "StepResult") -> None:
        from modelbuild.console.announcement import announcement
        from modelbuild.execution.runner import note_lines

        self.written = dict(zip(outputs, result.digests, strict=True))
        sys.stderr.write(note_lines(self.step, result.notes))
        if SCons.Action.print_actions:
            sys.stdout.write(encodable(announcement(self.step, session().digest_cache), sys.stdout))


def _reasons(target: SConsNode) -> list[str]:
    """What `--debug=explain` would say."""
    explained = target.explain() or "an output was changed or removed"
    return [" ".join(explained.partition(" because")[2].strip(":").split()) or explained]


def _failure(target: SConsNode, error: Exception) -> Any:
    return SCons.Errors.BuildError(target, _explained(error), status=2)


def _explained(error: Exception) -> str:
    from modelbuild.execution.call import explain

    return spoken(explain(error), Language.KEYWORDS)


def _listing(folder: Path) -> list[tuple[str, str | None]]:
    files = files_under(folder) if folder.is_dir() else []
    return [(file.relative_to(folder).as_posix(), session().digest_cache.digest(file)) for file in files]


def _is_generated(env: Any, file: Path) -> bool:
    try:
        return bool(env.fs.File(str(file), create=False).has_builder())
    except (SCons.Errors.UserError, TypeError):  # SCons has no such node, or knows it as something else
        return False


def _generated_nodes(node: SConsNode) -> Iterator[SConsNode]:
    """What other builders are to write at or under a path: files, and whole folders."""
    is_folder = isinstance(node, SCons.Node.FS.Dir)
    if node.has_explicit_builder() if is_folder else node.has_builder():
        yield node
    for name in sorted(filter(is_visible, node.entries)) if is_folder else ():
        yield from _generated_nodes(node.entries[name])
