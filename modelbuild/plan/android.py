"""The Java class that gives an Android app an artifact's tensor names and shapes."""

import re
from pathlib import Path

from modelbuild.base.errors import UsageError
from modelbuild.plan.artifact import Artifact
from modelbuild.plan.markers import GENERATED_TEXT, marked
from modelbuild.plan.step import Step, extended, stem_of
from modelbuild.spec.kinds import matching
from modelbuild.spec.options import Option, Table, Values

OPTIONS: Table = {
    "package": Option(
        matching(r"[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*", "a Java package, such as com.example.app"),
        "the package of the class",
    )
}


def step(target: Path, artifact: Artifact, options: Values) -> Step:
    stem = stem_of(target, ".java")
    if not re.fullmatch(r"[A-Z]\w*", stem.name, re.ASCII):  # every Java keyword starts in lower case
        raise UsageError(
            f"a Java class is named after its file: found {target.name!r}, expected one like FaceModel.java"
        )
    code = extended(stem, ".java")
    inputs, values = {"manifest": artifact.published.manifest}, {"name": stem.name, **options}
    return Step("Embed", "android_class", inputs, {"code": code}, values, markers=marked(GENERATED_TEXT, code))
