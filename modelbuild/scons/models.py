"""`env.Model`, and the alias that writes locks."""

from dataclasses import replace
from typing import Any

import SCons.Action
import SCons.Errors
import SCons.Script

from modelbuild.base.errors import UsageError
from modelbuild.plan import quantization
from modelbuild.plan.artifact import EntryPoint
from modelbuild.plan.model import FUSED_SUFFIX, Model
from modelbuild.plan.pipeline import MODEL_OPTIONS
from modelbuild.plan.step import stem_of
from modelbuild.scons.builder_call import BuilderCall
from modelbuild.scons.nodes import SConsNode, action_of, path_of

LOCK_ALIAS = "lock-models"
_BY_ITSELF = f"run `scons {LOCK_ALIAS}` by itself, from the shell, and then build"


def build(call: BuilderCall) -> Any:
    options = call.options(MODEL_OPTIONS)
    model = Model(stem_of(call.target, FUSED_SUFFIX), list(map(path_of, call.sources)), options, call.work_folder())
    call.declare(model.steps())
    declare_lock(call, model)
    fused = call.nodes([model.fused])
    fused[0].attributes.modelbuild_model = model
    return fused


def model_of(node: SConsNode) -> Model | None:
    """The model for which `env.Model` returned this node."""
    return getattr(node.attributes, "modelbuild_model", None)


def declare_lock(call: BuilderCall, model: Model) -> None:
    """A lock is a target of `scons lock-models` alone. To every other build it is a source."""
    env, asked = call.env, set(SCons.Script.COMMAND_LINE_TARGETS)
    if not model.options["lock"]:
        return
    if LOCK_ALIAS not in asked:  # though it may yet be, in `scons --interactive` or through another alias
        (alias,) = env.AlwaysBuild(env.Alias(LOCK_ALIAS))
        if not alias.sources:
            env.Alias(alias, env.Value(LOCK_ALIAS), SCons.Action.Action(_refuse, None))
        return
    if asked != {LOCK_ALIAS}:
        raise UsageError(_BY_ITSELF)
    local = call.in_source_folder(call.keywords["lock"])  # a Repository's lock is only ever read
    steps = quantization.locking_steps(replace(model, options={**model.options, "lock": local}))
    call.declare(steps)
    call.nodes([model.fused])[0].attributes.modelbuild_locked_entries = []
    env.Alias(LOCK_ALIAS, env.NoClean(call.nodes(steps[-1].output_paths)))


def add_to_lock(call: BuilderCall, entry: EntryPoint) -> None:
    """Has `scons lock-models` record a trial of the entry point in its model's lock, which was declared before it."""
    entries = getattr(call.nodes([entry.model.fused])[0].attributes, "modelbuild_locked_entries", None)
    if entries is not None:
        entries.append(entry)
        *earlier, write, _ = quantization.locking_steps(entry.model, entries)
        call.declare(earlier)
        writing = action_of(call.nodes(write.output_paths)[0])
        writing.step = replace(writing.step, inputs={**writing.step.inputs, "trials": write.inputs["trials"]})


def _refuse(target: list[SConsNode], source: list[SConsNode], env: Any) -> Any:
    return SCons.Errors.BuildError(target[0], _BY_ITSELF, status=2)
