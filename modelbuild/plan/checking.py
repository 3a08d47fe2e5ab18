"""What stands between a written artifact and its place: the reference outputs, the check and the budget."""

from __future__ import annotations

from typing import TYPE_CHECKING

from modelbuild.plan.kinds import BOOLEAN, PATHS, POSITIVE, either, number, record
from modelbuild.plan.options import Option, Table
from modelbuild.plan.step import Step

if TYPE_CHECKING:
    from modelbuild.plan.artifact import Artifact
    from modelbuild.plan.model import Model

_LIMITS = record(max_error=number(0), min_cosine=number(-1, 1), min_sqnr=number(), min_top1_agreement=number(0, 1))

MODEL_OPTIONS: Table = {"samples": Option(PATHS, "inputs for the check, in the forms that calibration takes")}
TARGET_OPTIONS: Table = {
    "check": Option(either(BOOLEAN, _LIMITS), "whether to check the artifact, or a limit to check it against", True),
    "budget": Option(record(bytes=POSITIVE, macs=POSITIVE, peak_memory=POSITIVE), "the most that it may cost"),
}


def steps(artifact: Artifact) -> list[Step]:
    """None, or steps of which the last writes `artifact.staged.report`."""
    limits = artifact.options["check"]
    if limits is False:
        return []
    staged, published = artifact.staged, artifact.published
    reference = _reference(artifact.model)
    check = Step(
        "Check",
        "check",
        {"files": staged.files, "manifest": staged.manifest, "expected": reference.outputs["expected"]},
        {"report": staged.report},
        {"limits": {} if limits is True else limits},
        subject=artifact.model.subject,
        withdraws=(*published.files, published.manifest, published.report),
        evidence=published.report,
    )
    return [reference, check]


def _reference(model: Model) -> Step:
    samples = model.options["samples"] or model.options["calibration"] or ()
    return Step(
        "Reference",
        "reference",
        {"sources": tuple(model.sources), "graph": model.graph, "samples": samples},
        {"expected": model.file(".expected.npz")},
        subject=model.subject,
        models=tuple(model.sources),
    )
