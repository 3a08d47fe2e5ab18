"""`env.AndroidClass`."""

from typing import Any

from modelbuild.plan import android
from modelbuild.scons.artifacts import artifact_of
from modelbuild.scons.builder_call import BuilderCall


def build(call: BuilderCall) -> Any:
    step = android.step(call.target, artifact_of(call), call.options(android.OPTIONS))
    call.declare([step])
    return call.nodes(step.output_paths)
