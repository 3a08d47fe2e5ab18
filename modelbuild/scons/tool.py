"""What `Environment(tools=["modelbuild"])` adds."""

import os
from typing import Any

from modelbuild.execution.settings import VARIABLES
from modelbuild.plan.targets import TARGETS
from modelbuild.scons import artifacts, deployment, embedding, models, release, report, unity
from modelbuild.scons.request import Builder, as_method

BUILDERS: dict[str, Builder] = {
    "Model": models.build,
    **{target.builder: artifacts.builder(target) for target in TARGETS.values()},
    "ModelReport": report.build,
    "EmbedModel": embedding.build,
    "ModelConfig": deployment.build,
    "ModelRelease": release.build,
    "UnityClass": unity.build,
}


def generate(env: Any) -> None:
    env.SetDefault(MODELBUILD_DIR="#build/.modelbuild", MODELBUILD_COMSTR="$MODELBUILD_STEP $TARGET")
    # The environment's text is taken as it is, while SCons would expand a dollar sign.
    env.SetDefault(**{name: os.environ.get(name, "").replace("$", "$$") for name in VARIABLES})
    for name, builder in BUILDERS.items():
        env.AddMethod(as_method(name, builder), name)
    env.Alias([artifacts.ALIAS, models.LOCK_ALIAS])
