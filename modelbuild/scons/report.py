"""`env.ModelReport`."""

from typing import Any

from modelbuild.plan import report
from modelbuild.scons.artifacts import artifacts_of
from modelbuild.scons.nodes import path_of
from modelbuild.scons.request import BuilderCall


def build(request: BuilderCall) -> Any:
    request.options({})  # it has none, so any keyword is an error
    steps = report.steps(request.target, artifacts_of(request), path_of(request.env.fs.Top))
    request.declare(steps)
    return request.nodes(steps[-1].output_paths)
