"""`env.NetDef` and the other targets' builders."""

from typing import Any

from modelbuild.base.errors import UsageError
from modelbuild.plan.artifact import Artifact
from modelbuild.plan.model import Model
from modelbuild.plan.pipeline import MODEL_OPTIONS, ModelOrFiles, plan_artifact, steps_of, target_options
from modelbuild.scons.builder_call import BuilderCall
from modelbuild.scons.models import add_to_lock, declare_lock, model_of
from modelbuild.scons.nodes import path_of
from modelbuild.spec.target import TargetSpec

ALIAS = "all-models"


def build(target: TargetSpec[Any], call: BuilderCall) -> Any:
    sources: dict[Any, ModelOrFiles] = {
        name: (len(nodes) == 1 and model_of(nodes[0])) or list(map(path_of, nodes))
        for name, nodes in call.sources_by_name.items()
    }
    has_model = any(isinstance(source, Model) for source in sources.values())
    if has_model and (misplaced := [name for name in call.keywords if name in MODEL_OPTIONS]):
        raise UsageError(f"{misplaced[0]} is an option of the model. Give it to the env.Model call.")
    options = call.options({**target_options(target), **MODEL_OPTIONS})
    planned = plan_artifact(
        target, call.target, sources if call.is_dict else sources[None], options, call.work_folder()
    )
    if options["lock"]:
        if len(sources) > 1:
            raise UsageError("a lock belongs to one model. Give each signature an env.Model with a lock of its own.")
        declare_lock(call, *planned.models.values())
    return declare(call, planned)


def declare(call: BuilderCall, planned: Artifact) -> Any:
    """Add an artifact to the build, and return the nodes of the files that its runtime loads."""
    call.declare(steps_of(planned))
    for entry in planned.entry_points:
        add_to_lock(call, entry)
    files = call.nodes(planned.published.files)
    for file in files:
        file.attributes.modelbuild_artifact = planned
    call.env.Alias(ALIAS, files)
    return files


def artifacts_of(call: BuilderCall) -> list[Artifact]:
    """The artifacts whose files are a call's sources, each once, in the order given."""
    found: dict[int, Artifact] = {}
    for node in call.sources:
        planned = getattr(node.attributes, "modelbuild_artifact", None)
        if planned is None:
            raise UsageError(f"{node} is not an artifact. Pass what env.NetDef or another target's builder returned.")
        found[id(planned)] = planned
    return list(found.values())


def artifact_of(call: BuilderCall) -> Artifact:
    artifacts = artifacts_of(call)
    if len(artifacts) != 1:
        raise UsageError(f"{len(artifacts)} artifacts were given, expected one")
    return artifacts[0]
