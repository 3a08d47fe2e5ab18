"""From artifacts to the page about them. Each is surveyed in a step of its own, so that a change to one costs one."""

from collections.abc import Sequence
from pathlib import Path

from modelbuild.base.errors import UsageError
from modelbuild.plan import checking
from modelbuild.plan.artifact import Artifact, EntryPoint
from modelbuild.plan.markers import GENERATED_TEXT, marked
from modelbuild.plan.names import portable_names
from modelbuild.plan.step import Step, extended, stem_of


def steps(target: Path, artifacts: Sequence[Artifact], top: Path) -> list[Step]:
    """The last step writes the page."""
    if not artifacts:
        raise UsageError("no artifact was given, expected at least one")
    entries = [entry for artifact in artifacts for entry in artifact.entry_points]
    stem, surveys = stem_of(target, ".html"), list(map(_survey, entries))
    mains = [artifact.published.files[0] for artifact in artifacts]
    names = [
        f"{name} ({signature})" if signature else name
        for artifact, name in zip(artifacts, portable_names(mains, top), strict=True)
        for signature in artifact.models
    ]
    html = extended(stem, ".html")
    page = Step(
        "Report",
        "report",
        {"surveys": tuple(survey.output_paths[0] for survey in surveys)},
        {"page": html},
        {"title": stem.name, "names": names},
        markers=marked(GENERATED_TEXT, html),
    )
    return [*map(checking.reference, entries), *surveys, page]


def _survey(entry: EntryPoint) -> Step:
    artifact, model, reference = entry.artifact, entry.model, checking.reference(entry)
    published = artifact.published
    step = Step(
        "Report",
        "survey",
        {
            "files": published.files,
            "manifest": published.manifest,
            "layers": entry.layers,
            "report": None if artifact.options["check"] is False else entry.report,
            "fused": model.fused,
            "sources": reference.models,
            "graph": model.graph,
            **reference.outputs,
        },
        {"survey": entry.beside(".survey.json")},
        {
            "target": artifact.target.name,
            "entry_point": entry.signature,
            "signature": model.options["signature"],
            "budget": artifact.options["budget"] or {},
        },
        subject=model.subject,
        models=reference.models,
    )
    return model.with_frontend(step)
