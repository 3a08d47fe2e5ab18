"""From a model to an artifact in its place: quantize, emit, check, publish."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from modelbuild.plan import checking, model, quantization
from modelbuild.plan.artifact import Artifact
from modelbuild.plan.artifact_paths import ArtifactPaths
from modelbuild.plan.model import Model
from modelbuild.plan.step import Step, publish, stem_of
from modelbuild.spec.options import Table, Values, pick
from modelbuild.spec.target import TargetSpec

MODEL_OPTIONS: Table = {**model.OPTIONS, **checking.MODEL_OPTIONS, **quantization.MODEL_OPTIONS}


def target_options(target: TargetSpec[Any]) -> Table:
    """What a target's builder takes beside a model's options."""
    return {**target.table, **quantization.TARGET_OPTIONS, **checking.TARGET_OPTIONS}


def plan_artifact(
    target: TargetSpec[Any], path: Path, source: Model | Sequence[Path], options: Values, work: Path
) -> Artifact:
    """The artifact at `path`, with its intermediates in the folder `work`.

    `options` are all of `target_options` and, where `source` is files, all of `MODEL_OPTIONS` too.
    """
    published = ArtifactPaths(stem_of(path, *target.suffixes), target.suffixes)
    staged = replace(published, stem=work / published.stem.name)
    configured = target.configure(options)
    options = {**options, **target.as_json(configured)}
    own_stem = staged.files[0]
    if not isinstance(source, Model):
        source = Model(own_stem, source, pick(MODEL_OPTIONS, options), work)
    if asked := target.frontend_options(configured):
        source = replace(source, stem=own_stem, work=work, asked=asked)
    return Artifact(source, target, pick(target_options(target), options), staged, published)


def steps_of(artifact: Artifact) -> list[Step]:
    """Returns all that an artifact needs, the model's own steps included, in an order that they can run in."""
    checks = [*checking.steps(artifact), *artifact.gates]
    steps = [*graph_steps_of(artifact), _emit(artifact), *checks, _publish(artifact, checks)]
    added = artifact.stage_options
    return [replace(s, options={**s.options, **added[s.stage]}) if s.stage in added else s for s in steps]


def graph_steps_of(artifact: Artifact) -> list[Step]:
    """Returns the steps that make the graph which an artifact is written from."""
    steps = artifact.model.steps()
    if artifact.qdq:
        steps += quantization.steps(
            artifact.model, artifact.qdq, artifact.target.name, artifact.emitted_options, artifact.options
        )
    return steps


def _emit(artifact: Artifact) -> Step:
    return Step(
        artifact.target.builder,
        "emit",
        {"graph": artifact.qdq or artifact.model.fused},
        {"files": artifact.staged.files, "manifest": artifact.staged.manifest, "layers": artifact.layers},
        {
            "target": artifact.target.name,
            "options": artifact.emitted_options,
            "preprocess": artifact.model.options["preprocess"],
            "input_ranges": artifact.model.options["input_ranges"],
        },
        subject=artifact.model.subject,
    )


def _publish(artifact: Artifact, checks: Sequence[Step]) -> Step:
    staged, published = artifact.staged, artifact.published
    copies = dict(zip(staged.files, published.files, strict=True)) | {staged.manifest: published.manifest}
    verdicts = tuple(path for step in checks for path in step.output_paths)
    if staged.report in verdicts:
        return publish(copies | {staged.report: published.report}, published.markers, after=verdicts)
    return publish(copies, published.markers, after=verdicts, obsoletes=(published.report,))
