"""`env.UnityClass`."""

from typing import Any

from modelbuild.plan import unity
from modelbuild.scons.artifacts import artifact_of
from modelbuild.scons.request import Request


def build(request: Request) -> Any:
    step = unity.step(request.target, artifact_of(request), request.options(unity.OPTIONS))
    request.declare([step])
    return request.nodes(step.output_paths)
