"""Entering a step into SCons' dependency graph."""

from pathlib import Path
from typing import Any

import SCons.Node.FS
import SCons.Node.Python
import SCons.Script

from modelbuild.base.errors import UsageError
from modelbuild.plan.step import Step
from modelbuild.scons.action import StepAction
from modelbuild.scons.executors import connect
from modelbuild.scons.nodes import SConsNode, action_of, file_at, tracked


def declare(env: Any, step: Step) -> StepAction:
    """Returns the step's action, which an earlier call may have made."""
    targets = [_target(env, path) for path in step.output_paths]
    known: StepAction | None = action_of(targets[0])
    if known and known.step == step:
        return known
    for target in targets:
        if target.has_builder() or target.side_effect:
            raise UsageError(f"{target} is already a target of another call. Give each call a name of its own.")

    sources = [_source(env, path) for path in step.input_paths if path not in step.may_lack]
    action = StepAction(step)
    connect(env, action, targets, sources)
    for target in targets:
        target.attributes.modelbuild_action = action
        target.set_precious()  # the old file stays until the new one is whole
        target.set_local()  # a stage cannot look in a Repository
    if step.volatile:
        env.AlwaysBuild(targets)
    if SCons.Script.GetOption("clean"):
        from modelbuild.execution.atomic_outputs import AtomicOutputs

        leftovers = [folder.parent for folder in AtomicOutputs(step.output_paths).folders]
        leftovers += [path for path in step.obsoletes if step.markers[path].is_present()]
        env.Clean(targets, list(map(str, leftovers)))
    return action


def _target(env: Any, path: Path) -> SConsNode:
    try:
        return tracked(file_at(env, path))
    except TypeError:
        raise UsageError(f"{path} cannot be written, since it or a name above it is in use as another kind") from None


def _source(env: Any, path: Path) -> SConsNode:
    """A folder stands as its name, or each hidden file in it would count. The action lists the others when scanned."""
    node = env.fs.Entry(str(path))
    if isinstance(node, SCons.Node.FS.File):
        return tracked(node)
    if path.is_file():
        return tracked(env.fs.File(node))
    is_folder = isinstance(node, SCons.Node.FS.Dir) or (path.is_dir() and not node.has_explicit_builder())
    return SCons.Node.Python.Value(path.name) if is_folder else node
