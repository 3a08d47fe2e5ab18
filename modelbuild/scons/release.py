"""`env.ModelRelease`."""

from typing import Any

from modelbuild.plan import release
from modelbuild.scons.artifacts import artifacts_of
from modelbuild.scons.builder_call import BuilderCall
from modelbuild.scons.nodes import path_of


def build(call: BuilderCall) -> Any:
    call.options({})
    step = release.step(call.target, artifacts_of(call), path_of(call.env.fs.Top))
    call.declare([step])
    return call.nodes(step.output_paths)
