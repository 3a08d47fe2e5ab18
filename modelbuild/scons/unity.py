"""`env.UnityClass`."""

from typing import Any

from modelbuild.plan import unity
from modelbuild.scons.artifacts import artifact_of
from modelbuild.scons.request import BuilderCall


def build(request: BuilderCall) -> Any:
    step = unity.step(request.target, artifact_of(request), request.options(unity.OPTIONS))
    request.declare([step])
    return request.nodes(step.output_paths)
