"""SCons' executors, without the work that steps and their folders do not need."""

from typing import Any

import SCons.Builder
import SCons.Defaults
import SCons.Executor
import SCons.Node.FS

from modelbuild.scons.nodes import SConsNode, action_of


def connect(env: Any, action: Any, targets: list[SConsNode], sources: list[SConsNode]) -> None:
    """Does what a call of a builder comes to, once names have become nodes and clashes are ruled out."""
    builder, executor = SCons.Builder.BuilderBase(action), _StepExecutor(action, env, [], targets, sources)
    for target in targets:
        target.cwd, target.target_peers = env.fs.getcwd(), targets
        target.builder_set(builder)
        target.env_set(env)
        target.add_source(sources)
        target.set_executor(executor)
        target.set_explicit(True)
    for folder in {node.dir for node in (*targets, *sources) if isinstance(node, SCons.Node.FS.Base)}:
        _lend(env, folder)


def _lend(env: Any, folder: SConsNode) -> None:
    """Gives an environment to a folder and to those above it, unless they have one."""
    while folder.is_under(env.fs.Top) and not (executor := folder.get_executor()).env:
        executor.__class__, executor.env = _FolderExecutor, env
        folder = folder.dir


class _StepExecutor(SCons.Executor.Executor):  # type: ignore[misc]
    __slots__ = ()

    def get_action_targets(self) -> Any:
        """The inherited one wraps all the targets in proxies again for each one that it yields."""
        return self.get_all_targets()

    def scan(self, scanner: Any, nodes: list[SConsNode]) -> None:
        """What an earlier step wrote names no other file."""
        super().scan(scanner, [node for node in nodes if not action_of(node)])


class _FolderExecutor(SCons.Executor.Executor):  # type: ignore[misc]
    """To list a folder, SCons would make its default environment, and so search for every compiler a second time."""

    __slots__ = ()

    def get_build_env(self) -> Any:
        """Other builders' targets need the default one, and must have it before two of their jobs can race to it."""
        (folder,) = self.get_all_targets()
        is_shared = any(not action_of(node) and node.has_explicit_builder() for node in list(folder.entries.values()))
        return SCons.Defaults.DefaultEnvironment() if is_shared or self.pre_actions or self.post_actions else self.env
