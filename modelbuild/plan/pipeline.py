"""From a model to an artifact in its place: quantize, emit, check, publish."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from modelbuild.base.errors import UsageError
from modelbuild.plan import checking, model, quantization
from modelbuild.plan.artifact import Artifact, EntryPoint, signature_infix
from modelbuild.plan.artifact_paths import ArtifactPaths
from modelbuild.plan.catalog import TARGETS
from modelbuild.plan.model import Model
from modelbuild.plan.step import Product, Step, extended, publish, stem_of
from modelbuild.spec.options import Table, Values, pick
from modelbuild.spec.target import TargetSpec

MODEL_OPTIONS: Table = {**model.OPTIONS, **checking.MODEL_OPTIONS, **quantization.MODEL_OPTIONS}
_EMITTED_MODEL_OPTIONS = ("preprocess", "input_ranges")

ModelOrFiles: TypeAlias = Model | Sequence[Path]


def target_options(target: TargetSpec[Any]) -> Table:
    """What a target's builder takes beside a model's options."""
    return {**target.table, **quantization.TARGET_OPTIONS, **checking.TARGET_OPTIONS}


def plan_artifact(
    target: TargetSpec[Any], path: Path, source: ModelOrFiles | Mapping[str, ModelOrFiles], options: Values, work: Path
) -> Artifact:
    """The artifact at `path`, with its intermediates in the folder `work`.

    A mapping gives the source of each signature. `options` are all of `target_options` and, where a source is files,
    all of `MODEL_OPTIONS` too.
    """
    published = ArtifactPaths(stem_of(path, *target.suffixes), target.suffixes)
    staged = replace(published, stem=work / published.stem.name)
    configured = target.configure(options)
    options = {**options, **target.as_json(configured)}
    asked = target.frontend_options(configured)

    def model_for(signature: str | None, given: ModelOrFiles) -> Model:
        own_stem = extended(staged.files[0], signature_infix(signature))
        if not isinstance(given, Model):
            given = Model(own_stem, given, pick(MODEL_OPTIONS, options), work)
        return replace(given, stem=own_stem, work=work, asked=asked) if asked else given

    if isinstance(source, Mapping):
        _require_signatures(target, list(source))
    sources: Mapping[Any, ModelOrFiles] = source if isinstance(source, Mapping) else {None: source}
    models = {signature: model_for(signature, given) for signature, given in sources.items()}
    return Artifact(models, target, pick(target_options(target), options), staged, published)


def _require_signatures(target: TargetSpec[Any], names: Sequence[object]) -> None:
    if not target.has_signatures:
        able = " and ".join(spec.builder for spec in TARGETS.values() if spec.has_signatures)
        raise UsageError(f"a dict of models was given, expected one model. Only {able} artifacts have signatures.")
    if not names:
        raise UsageError("the dict of signatures is empty, expected at least one name with its model")
    taken: dict[str, str] = {}
    for name in names:  # each becomes part of a file's name and of a C identifier
        if not (isinstance(name, str) and re.fullmatch(r"\w{1,64}", name, re.ASCII)):
            raise UsageError(f"a signature is called {name!r}, expected 1 to 64 ASCII letters, digits and underscores")
        if (other := taken.setdefault(name.lower(), name)) != name:
            raise UsageError(f"the signatures {other!r} and {name!r} differ only in letter case. Rename one of them.")


def steps_of(artifact: Artifact) -> list[Step]:
    """Returns all that an artifact needs, the model's own steps included, in an order that they can run in."""
    checks = [*(_advising(step, artifact) for step in checking.steps(artifact)), *artifact.gates]
    graphs = [step for entry in artifact.entry_points for step in graph_steps_of(entry)]
    steps = [*graphs, _emit(artifact), *checks, _publish(artifact, checks)]
    added = artifact.stage_options
    return [replace(s, options={**s.options, **added[s.stage]}) if s.stage in added else s for s in steps]


def graph_steps_of(entry: EntryPoint) -> list[Step]:
    """Returns the steps that make the graph which an entry point is written from."""
    artifact, steps = entry.artifact, entry.model.steps()
    if entry.qdq:
        steps += quantization.steps(
            entry.model, entry.qdq, artifact.target.name, artifact.quantized_options, artifact.options
        )
    return steps


def _emit(artifact: Artifact) -> Step:
    staged, entries = artifact.staged, artifact.entry_points
    models = [{"signature": e.signature, **{n: e.model.options[n] for n in _EMITTED_MODEL_OPTIONS}} for e in entries]
    subjects = {entry.model.subject for entry in entries}
    return Step(
        artifact.target.builder,
        "emit",
        {"graphs": tuple(entry.qdq or entry.model.fused for entry in entries)},
        {"files": staged.files, "manifest": staged.manifest, "layers": tuple(entry.layers for entry in entries)},
        {"target": artifact.target.name, "options": artifact.emitted_options, "models": models},
        subject=subjects.pop() if len(subjects) == 1 else artifact.published.files[0],
    )


def _advising(step: Step, artifact: Artifact) -> Step:
    """Gives a check what it needs to try the target's wider precision. Random inputs could not show that to help."""
    if step.stage != "check" or not (wider := artifact.target.wider.get(artifact.precision)):
        return step
    model = artifact.models[step.options["entry_point"]]
    if not (model.options["samples"] or model.options["calibration"]):
        return step
    widened = replace(artifact, models={None: model}, options={**artifact.options, "precision": wider.name})
    quantize = graph_steps_of(*widened.entry_points)[-1]
    options = {**step.options, "quantizing": quantize.options, "emitting": _emit(widened).options}
    return replace(step, stage="check_and_widen", inputs={**step.inputs, **quantize.inputs}, options=options)


def _publish(artifact: Artifact, checks: Sequence[Step]) -> Step:
    staged, published = artifact.staged, artifact.published
    copies = dict(zip(staged.files, published.files, strict=True)) | {staged.manifest: published.manifest}
    verdicts = tuple(path for step in checks for path in step.output_paths)
    report = published.report if staged.report in verdicts else None
    product = None if artifact.is_part else Product(published.files, artifact.sources, report)
    if report:
        return publish(copies | {staged.report: report}, published.markers, after=verdicts, product=product)
    return publish(copies, published.markers, after=verdicts, obsoletes=(published.report,), product=product)
