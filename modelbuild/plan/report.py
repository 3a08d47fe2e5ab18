"""From artifacts to the page about them. Each is surveyed in a step of its own, so that a change to one costs one."""

from collections.abc import Sequence
from pathlib import Path

from modelbuild.base.errors import UsageError
from modelbuild.plan import checking
from modelbuild.plan.artifact import Artifact
from modelbuild.plan.markers import GENERATED_TEXT, marked
from modelbuild.plan.names import portable_names
from modelbuild.plan.step import Step, extended, stem_of


def steps(target: Path, artifacts: Sequence[Artifact], top: Path) -> list[Step]:
    """The last step writes the page."""
    if not artifacts:
        raise UsageError("no artifact was given, expected at least one")
    stem, surveys = stem_of(target, ".html"), [_survey(artifact) for artifact in artifacts]
    mains = [artifact.published.files[0] for artifact in artifacts]
    html = extended(stem, ".html")
    page = Step(
        "Report",
        "report",
        {"surveys": tuple(survey.output_paths[0] for survey in surveys)},
        {"page": html},
        {"title": stem.name, "names": portable_names(mains, top)},
        markers=marked(GENERATED_TEXT, html),
    )
    return [*map(checking.reference, artifacts), *surveys, page]


def _survey(artifact: Artifact) -> Step:
    published, model, reference = artifact.published, artifact.model, checking.reference(artifact)
    step = Step(
        "Report",
        "survey",
        {
            "files": published.files,
            "manifest": published.manifest,
            "layers": artifact.layers,
            "report": None if artifact.options["check"] is False else published.report,
            "fused": model.fused,
            "sources": reference.models,
            "graph": model.graph,
            **reference.outputs,
        },
        {"survey": artifact.staged.beside(".survey.json")},
        {
            "target": artifact.target.name,
            "signature": model.options["signature"],
            "budget": artifact.options["budget"] or {},
        },
        subject=model.subject,
        models=reference.models,
    )
    return model.with_frontend(step)
