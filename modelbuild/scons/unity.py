"""`env.UnityClass`."""

from typing import Any

from modelbuild.plan import unity
from modelbuild.scons.artifacts import artifact_of
from modelbuild.scons.builder_call import BuilderCall


def build(call: BuilderCall) -> Any:
    step = unity.step(call.target, artifact_of(call), call.options(unity.OPTIONS))
    call.declare([step])
    return call.nodes(step.output_paths)
