"""What stands between a written artifact and its place: the reference outputs, the check and the budget."""

from modelbuild.plan.artifact import Artifact, EntryPoint
from modelbuild.plan.command import COMMAND, split_files
from modelbuild.plan.step import Files, Step, extended
from modelbuild.spec.kinds import BOOLEAN, PATHS, POSITIVE, either, number, record
from modelbuild.spec.options import Option, Table

LIMITS = record(max_error=number(0), min_cosine=number(-1, 1), min_sqnr=number(), min_top1_agreement=number(0, 1))

MODEL_OPTIONS: Table = {
    "samples": Option(
        PATHS,
        "inputs for the check, in the forms that calibration takes; by default calibration's, or else random ones",
    )
}
RUNNER: Table = {"runner": Option(COMMAND, "a command that runs the artifact for the check, in place of the simulator")}
TARGET_OPTIONS: Table = {
    "check": Option(
        either(BOOLEAN, LIMITS), "whether to check the artifact, or the tolerances to check it against", True
    ),
    "budget": Option(
        record(bytes=POSITIVE, macs=POSITIVE, peak_memory=POSITIVE), "the most that the artifact may cost"
    ),
    **RUNNER,
}


def steps(artifact: Artifact) -> list[Step]:
    """The steps that must succeed before the artifact is published."""
    entries = artifact.entry_points
    budgets = list(map(_budget, entries)) if artifact.options["budget"] else []
    if artifact.options["check"] is False:
        return budgets
    checks = [step for entry in entries for step in (reference(entry), _check(entry))]
    if artifact.has_signatures:
        reports = tuple(entry.report for entry in entries)
        checks.append(Step("Check", "join_checks", {"reports": reports}, {"report": artifact.staged.report}))
    return [*budgets, *checks]


def reference(entry: EntryPoint) -> Step:
    """The step for the right outputs. A model's artifacts share it, but for uint8 ones that have no samples."""
    model = entry.model
    origin = "samples" if model.options["samples"] else "calibration"
    samples = model.options[origin] or ()
    qdq = None if samples else entry.qdq  # whose ranges the random inputs must keep to
    step = Step(
        "Reference",
        "reference",
        {"sources": tuple(model.sources), "graph": model.graph, origin: samples, "qdq": qdq},
        {"expected": extended(entry.quantized_stem, ".expected.npz") if qdq else model.file(".expected.npz")},
        {
            "preprocess": model.options["preprocess"],
            "signature": model.options["signature"],
            "input_ranges": None if samples else model.options["input_ranges"],
        },
        subject=model.subject,
        models=tuple(model.sources),
    )
    return model.with_frontend(step)


def _check(entry: EntryPoint) -> Step:
    artifact = entry.artifact
    staged, limits = artifact.staged, artifact.options["check"]
    yardstick = {"graph": entry.model.graph, "qdq": entry.qdq, **reference(entry).outputs}
    runner, runner_files = split_files(artifact.options["runner"] or ())
    written: Files = {"files": staged.files, "manifest": staged.manifest, "layers": entry.layers}
    return Step(
        "Check",
        "check",
        {**written, **yardstick, "runner_files": runner_files},
        {"report": entry.report},
        {
            "target": artifact.target.name,
            "entry_point": entry.signature,
            "limits": {} if limits is True else limits,
            "runner": runner,
            "has_range_file": bool(entry.model.options["ranges"]),
        },
        subject=entry.model.subject,
        evidence=artifact.published.report,
        local=bool(runner),
    )


def _budget(entry: EntryPoint) -> Step:
    artifact = entry.artifact
    return Step(
        "Check",
        "budget",
        {"files": artifact.staged.files},
        {"costs": entry.beside(".costs.json")},
        {"target": artifact.target.name, "entry_point": entry.signature, "budget": artifact.options["budget"]},
        subject=entry.model.subject,
    )
