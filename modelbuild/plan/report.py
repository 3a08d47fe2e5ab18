"""From artifacts to the page about them. Each is surveyed in a step of its own, so that a change to one costs one."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from modelbuild.base.errors import UsageError
from modelbuild.plan import checking, model
from modelbuild.plan.artifact import Artifact, EntryPoint
from modelbuild.plan.catalog import TARGETS
from modelbuild.plan.markers import GENERATED_TEXT, marked
from modelbuild.plan.names import portable_names
from modelbuild.plan.step import Step, extended, stem_of
from modelbuild.spec.options import pick


def steps(target: Path, artifacts: Sequence[Artifact], top: Path) -> list[Step]:
    """The last step writes the page, and removes a timed page that is now out of date."""
    if not artifacts:
        raise UsageError("no artifact was given, expected at least one")
    entries = _entries(artifacts)
    stem, surveys = stem_of(target, ".html"), list(map(_survey, entries))
    mains = [artifact.published.files[0] for artifact in artifacts]
    names = [
        f"{name} ({signature})" if signature else name
        for artifact, name in zip(artifacts, portable_names(mains, top), strict=True)
        for signature in artifact.models
    ]
    html, timed = extended(stem, ".html"), extended(stem, ".timed.html")
    page = Step(
        "Report",
        "report",
        {"surveys": tuple(survey.output_paths[0] for survey in surveys)},
        {"page": html},
        {"title": stem.name, "names": names, "models": _model_names([entry.model for entry in entries], top)},
        obsoletes=(timed,),
        markers=marked(GENERATED_TEXT, html, timed),
    )
    return [*map(checking.reference, entries), *surveys, page]


def timed_page(page: Step, artifacts: Sequence[Artifact]) -> Step:
    """The step that writes a copy of the page with measured times. No other file, and no cache, ever holds those."""
    entries = _entries(artifacts)
    return Step(
        "Time",
        "timed_report",
        {
            **page.inputs,
            "artifacts": tuple(entry.artifact.published.files[0] for entry in entries),
            "manifests": tuple(entry.artifact.published.manifest for entry in entries),
            "sources": tuple(entry.model.subject for entry in entries),
            "expected": tuple(checking.reference(entry).output_paths[0] for entry in entries),
        },
        {"page": page.obsoletes[0]},
        {
            **page.options,
            "targets": list(TARGETS),
            "entry_points": [entry.signature for entry in entries],
            "signatures": [entry.model.options["signature"] for entry in entries],
        },
        markers=page.markers,
        local=True,
        volatile=True,
    )


def _entries(artifacts: Sequence[Artifact]) -> list[EntryPoint]:
    return [entry for artifact in artifacts for entry in artifact.entry_points]


def _model_names(models: Sequence[model.Model], top: Path) -> list[str]:
    """Gives the models that read the same files in the same way one name, which no other has.

    It is that of their first `env.Model` or, if all are in the short form, that of their source.
    """
    keys = [repr((each.sources, pick(model.OPTIONS, each.options))) for each in models]
    pairs = list(zip(keys, models, strict=True))
    stems = {key: each.stem for key, each in reversed(pairs) if each.stem.parent != each.work}
    sources = {key: each.subject for key, each in pairs if key not in stems}
    wanted: dict[str, str] = {}
    for paths in (stems, sources):
        wanted |= zip(paths, portable_names(list(paths.values()), top), strict=True)
    names, uses = {}, Counter[str]()
    for key in dict.fromkeys(keys):
        uses[name := wanted[key]] += 1
        names[key] = f"{name} ({uses[name]})" if uses[name] > 1 else name
    return [names[key] for key in keys]


def _survey(entry: EntryPoint) -> Step:
    artifact, source, reference = entry.artifact, entry.model, checking.reference(entry)
    published = artifact.published
    step = Step(
        "Report",
        "report_survey",
        {
            "files": published.files,
            "manifest": published.manifest,
            "layers": entry.layers,
            "report": None if artifact.options["check"] is False else entry.report,
            "fused": source.fused,
            "sources": reference.models,
            "graph": source.graph,
            "qdq": entry.qdq,
            **reference.outputs,
        },
        {"survey": entry.beside(".survey.json")},
        {
            "target": artifact.target.name,
            "entry_point": entry.signature,
            "signature": source.options["signature"],
            "budget": artifact.options["budget"] or {},
            "has_range_file": bool(source.options["ranges"]),
        },
        subject=source.subject,
        models=reference.models,
        listed=reference.models,
    )
    return source.with_frontend(step)
