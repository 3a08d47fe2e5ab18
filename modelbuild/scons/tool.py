"""What `Environment(tools=["modelbuild"])` adds."""

import atexit
import os
from functools import partial
from importlib import import_module
from typing import Any

from modelbuild.execution.settings import VARIABLES
from modelbuild.scons import context
from modelbuild.scons.exiting import skip_last_collection

atexit.register(skip_last_collection)

# Beside the targets' builders. Each names a module here with `build(call)`, which is imported if it is called.
BUILDERS = {
    "Model": "models",
    "ModelReport": "report",
    "EmbedModel": "embedding",
    "ModelConfig": "deployment",
    "ModelRelease": "release",
    "UnityClass": "unity",
    "AndroidClass": "android",
}


def generate(env: Any) -> None:
    env.SetDefault(MODELBUILD_DIR="#build/.modelbuild", MODELBUILD_COMSTR="$MODELBUILD_STEP $TARGET")
    # The environment's text is taken as it is, while SCons would expand a dollar sign.
    env.SetDefault(**{name: os.environ.get(name, "").replace("$", "$$") for name in VARIABLES})
    if context.is_clean_build(env):
        context.expect_work(env)
    _add_builders(env)


def _add_builders(env: Any) -> None:
    """Imports the rest of the tool, while a worker may be starting on another core."""
    from modelbuild.plan.catalog import TARGETS
    from modelbuild.scons import artifacts, models
    from modelbuild.scons.builder_call import as_method

    for target in TARGETS.values():
        env.AddMethod(as_method(target.builder, partial(artifacts.build, target)), target.builder)
    for name, module in BUILDERS.items():
        env.AddMethod(as_method(name, partial(_build, module)), name)
    env.Alias([artifacts.ALIAS, models.LOCK_ALIAS])


def _build(module: str, call: object) -> Any:
    return import_module(f"modelbuild.scons.{module}").build(call)
