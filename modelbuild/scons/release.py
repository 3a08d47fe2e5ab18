"""`env.ModelRelease`."""

from typing import Any

from modelbuild.plan import release
from modelbuild.scons.artifacts import artifacts_of
from modelbuild.scons.nodes import path_of
from modelbuild.scons.request import BuilderCall


def build(request: BuilderCall) -> Any:
    request.options({})
    step = release.step(request.target, artifacts_of(request), path_of(request.env.fs.Top))
    request.declare([step])
    return request.nodes(step.output_paths)
