"""`env.NetDef` and the other targets' builders."""

from typing import Any

from modelbuild.base.errors import UsageError
from modelbuild.plan.artifact import Artifact
from modelbuild.plan.pipeline import MODEL_OPTIONS, plan_artifact, steps_of, target_options
from modelbuild.scons.models import declare_lock, model_of
from modelbuild.scons.request import BuilderCall
from modelbuild.spec.target import TargetSpec

ALIAS = "all-models"


def build(target: TargetSpec[Any], request: BuilderCall) -> Any:
    model = model_of(request.sources[0]) if len(request.sources) == 1 else None
    if model and (misplaced := [name for name in request.keywords if name in MODEL_OPTIONS]):
        raise UsageError(f"{misplaced[0]} is an option of the model. Give it to the env.Model call.")
    options = request.options(target_options(target) if model else {**target_options(target), **MODEL_OPTIONS})
    source = model or request.locate(request.sources)
    planned = plan_artifact(target, request.target, source, options, request.work_folder())
    if not model:
        declare_lock(request, planned.model)
    return declare(request, planned)


def declare(request: BuilderCall, planned: Artifact) -> Any:
    """Add an artifact to the build, and return the nodes of the files that its runtime loads."""
    request.declare(steps_of(planned))
    files = request.nodes(planned.published.files)
    for file in files:
        file.attributes.modelbuild_artifact = planned
    request.env.Alias(ALIAS, files)
    return files


def artifacts_of(request: BuilderCall) -> list[Artifact]:
    """The artifacts whose files are a call's sources, each once, in the order given."""
    found: dict[int, Artifact] = {}
    for node in request.sources:
        planned = getattr(node.attributes, "modelbuild_artifact", None)
        if planned is None:
            raise UsageError(f"{node} is not an artifact. Pass what env.NetDef or another target's builder returned.")
        found[id(planned)] = planned
    return list(found.values())


def artifact_of(request: BuilderCall) -> Artifact:
    artifacts = artifacts_of(request)
    if len(artifacts) != 1:
        raise UsageError(f"it takes one artifact, and {len(artifacts)} were given")
    return artifacts[0]
