"""`env.ModelReport`, and the alias that adds measured times."""

from typing import Any

import SCons.Script

from modelbuild.base.errors import UsageError
from modelbuild.plan import report
from modelbuild.scons.artifacts import artifacts_of
from modelbuild.scons.builder_call import BuilderCall
from modelbuild.scons.nodes import path_of

TIME_ALIAS = "time-models"


def build(call: BuilderCall) -> Any:
    call.options({})  # it has none, so any keyword is an error
    artifacts = artifacts_of(call)
    steps = report.steps(call.target, artifacts, path_of(call.env.fs.Top))
    call.declare(steps)
    page = call.nodes(steps[-1].output_paths)
    if TIME_ALIAS in (asked := set(SCons.Script.COMMAND_LINE_TARGETS)):
        if asked != {TIME_ALIAS}:
            raise UsageError(f"run `scons {TIME_ALIAS}` by itself, since building anything else would spoil the times")
        timing = report.timed_page(steps[-1], artifacts)
        call.declare([timing])
        timed = call.nodes(timing.output_paths)
        # It waits for the page of every report, so that no other step is left to load the machine.
        call.env.Requires(timed, call.env.Alias(f"{TIME_ALIAS}-pages", page))
        call.env.Alias(TIME_ALIAS, timed)
    return page
