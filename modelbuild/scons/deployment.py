"""`env.ModelConfig`."""

from typing import Any

from modelbuild.base.errors import UsageError
from modelbuild.scons import artifacts
from modelbuild.scons.embedding import c_files, toolchain_of
from modelbuild.scons.nodes import path_of
from modelbuild.scons.request import BuilderCall


def build(request: BuilderCall) -> Any:
    """It returns the models' files or, in the code format, the C files to link."""
    from modelbuild.plan.deployment.steps import Places, plan  # with YAML, which other builds need not load

    if len(request.sources) != 1:
        raise UsageError("it takes one deployment file")
    env, (file,) = request.env, request.locate(request.sources)
    downloads = path_of(env.Dir("$MODELBUILD_DIR")) / ".downloads"
    places = Places(file, path_of(env.fs.Top), request.target, request.work_folder() / request.target.name, downloads)
    planned = plan(places, toolchain_of(request))
    request.declare(planned.steps)
    for artifact in planned.artifacts:
        artifacts.declare(request, artifact)
    env.NoClean(request.nodes(planned.downloads))
    files, code = request.nodes(planned.files), c_files(request, planned.code)
    env.Alias(artifacts.ALIAS, files)
    if not planned.headers:
        return files
    env.Requires(code, [*files, *request.nodes(planned.headers)])
    return code
