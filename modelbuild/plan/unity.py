"""The C# class that gives a Unity script an artifact's tensor names and shapes."""

from pathlib import Path

from modelbuild.base.errors import UsageError
from modelbuild.plan.artifact import Artifact
from modelbuild.plan.catalog import TARGETS
from modelbuild.plan.markers import GENERATED_TEXT, marked
from modelbuild.plan.step import Step, extended, stem_of
from modelbuild.spec.kinds import matching
from modelbuild.spec.options import Option, Table, Values

OPTIONS: Table = {
    "namespace": Option(
        matching(r"[^\W\d]\w*(\.[^\W\d]\w*)*", "a C# namespace, such as Game.Models"), "the namespace of the class"
    )
}


def step(target: Path, artifact: Artifact, options: Values) -> Step:
    if not artifact.target.loads_in_unity:
        loaded = " and ".join(spec.builder for spec in TARGETS.values() if spec.loads_in_unity)
        raise UsageError(f"Unity loads {loaded} artifacts, and this is a {artifact.target.builder}")
    stem = stem_of(target, ".cs")
    code = extended(stem, ".cs")
    return Step(
        "Embed",
        "unity_class",
        {"manifest": artifact.published.manifest},
        {"code": code},
        {"name": stem.name, **options},
        markers=marked(GENERATED_TEXT, code),
    )
