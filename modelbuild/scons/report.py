"""`env.ModelReport`."""

from typing import Any

from modelbuild.plan import report
from modelbuild.scons.artifacts import artifacts_of
from modelbuild.scons.builder_call import BuilderCall
from modelbuild.scons.nodes import path_of


def build(call: BuilderCall) -> Any:
    call.options({})  # it has none, so any keyword is an error
    steps = report.steps(call.target, artifacts_of(call), path_of(call.env.fs.Top))
    call.declare(steps)
    return call.nodes(steps[-1].output_paths)
