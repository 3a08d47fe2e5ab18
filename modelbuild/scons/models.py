"""`env.Model`, and the alias that writes locks."""

from typing import Any

import SCons.Script

from modelbuild.errors import UsageError
from modelbuild.plan import quantization
from modelbuild.plan.artifact import MODEL_OPTIONS
from modelbuild.plan.model import FUSED_SUFFIX, Model
from modelbuild.plan.step import stem_of
from modelbuild.scons.nodes import Node
from modelbuild.scons.request import Request

LOCK_ALIAS = "lock-models"


def build(request: Request) -> Any:
    options = request.options(MODEL_OPTIONS)
    model = Model(stem_of(request.target, FUSED_SUFFIX), request.locate(request.sources), options)
    request.declare(model.steps())
    declare_lock(request, model)
    fused = request.nodes([model.fused])
    fused[0].attributes.modelbuild_model = model
    return fused


def model_of(node: Node) -> Model | None:
    """The model for which `env.Model` returned this node."""
    return getattr(node.attributes, "modelbuild_model", None)


def declare_lock(request: Request, model: Model) -> None:
    """A lock is a target of `scons lock-models` alone. To every other build it is a source."""
    asked = set(SCons.Script.COMMAND_LINE_TARGETS)
    if LOCK_ALIAS not in asked or not (steps := quantization.locking_steps(model)):
        return
    if asked != {LOCK_ALIAS}:
        raise UsageError(f"run `scons {LOCK_ALIAS}` by itself, and then build")
    request.declare(steps)
    request.env.Alias(LOCK_ALIAS, request.env.NoClean(request.nodes(steps[-1].output_paths)))
