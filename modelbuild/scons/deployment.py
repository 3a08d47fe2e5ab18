"""`env.ModelConfig`."""

from typing import Any

from modelbuild.base.errors import UsageError
from modelbuild.scons import artifacts
from modelbuild.scons.builder_call import BuilderCall
from modelbuild.scons.embedding import c_files, toolchain_of
from modelbuild.scons.nodes import path_of


def build(call: BuilderCall) -> Any:
    """It returns the models' files or, in the code format, the C files to link."""
    from modelbuild.plan.deployment.steps import Places, plan  # with YAML, which other builds need not load

    if len(call.sources) != 1:
        raise UsageError(f"{len(call.sources)} sources were given, expected one deployment file")
    env, (file,) = call.env, call.locate(call.sources)
    downloads = path_of(env.Dir("$MODELBUILD_DIR")) / ".downloads"
    places = Places(file, path_of(env.fs.Top), call.target, call.work_folder() / call.target.name, downloads)
    planned = plan(places, toolchain_of(call))
    call.declare(planned.steps)
    for artifact in planned.artifacts:
        artifacts.declare(call, artifact)
    env.NoClean(call.nodes(planned.downloads))
    files, code = call.nodes(planned.files), c_files(call, planned.code)
    env.Alias(artifacts.ALIAS, files)
    if not planned.headers:
        return files
    env.Requires(code, [*files, *call.nodes(planned.headers)])
    return code
