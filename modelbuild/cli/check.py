"""`modelbuild check`: an artifact against its source, as a whole or layer by layer."""

import argparse
import sys
from pathlib import Path
from typing import Any

from modelbuild.base.errors import ModelError, UsageError
from modelbuild.base.mentions import Language, spoken
from modelbuild.check.comparison import compare, tolerances_of
from modelbuild.check.expected import Expected
from modelbuild.check.interface import whole_tensors
from modelbuild.check.judge import Baseline
from modelbuild.check.layers import Layers, trace_layers
from modelbuild.check.references.choice import ReferenceModel
from modelbuild.check.runner import Runner
from modelbuild.check.verdict import Verdict
from modelbuild.cli import MODEL_AT_FAULT, flags
from modelbuild.cli.building import carry_out, work_folder
from modelbuild.cli.reporting import (
    add_json_flag,
    add_signature_flag,
    print_json,
    print_metrics,
    print_table,
    printable,
    require_artifacts,
    require_files,
)
from modelbuild.console.display import showing
from modelbuild.graph.files import read_graph
from modelbuild.plan import checking, quantization
from modelbuild.plan.artifact import Artifact
from modelbuild.plan.catalog import TARGETS
from modelbuild.plan.pipeline import MODEL_OPTIONS, graph_steps_of, plan_artifact, steps_of, target_options
from modelbuild.plan.step import PUBLISH
from modelbuild.runtime.detection import files_of, same_bytes
from modelbuild.runtime.manifest import LayerTable, Manifest, manifest_path
from modelbuild.spec.options import Option, Table, Values, resolve

_HOW: Table = {
    "limit": Option(checking.LIMITS, "a limit in place of the default, as convert's --check gives"),
    **checking.RUNNER,
}
_BUILT_WITH: Table = {**MODEL_OPTIONS, **quantization.TARGET_OPTIONS}
_OTHER_GAINS = (
    "these options give another artifact, so layers that equalisation rescaled may be misjudged. "
    "Give the --lock or --calibration that it was built with."
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("artifact", type=Path, metavar="ARTIFACT", help="the main file, with the manifest beside it")
    parser.add_argument(
        "sources", type=Path, nargs="*", metavar="SOURCE", help="the source model, or Caffe's two files"
    )
    parser.add_argument("--layers", action="store_true", help="compare every layer, and name the first bad one")
    parser.add_argument("--cuts", type=Path, metavar="FOLDER", help="write the artifact cut after each operator")
    add_signature_flag(parser, "--artifact-signature")  # --signature is the source's
    add_json_flag(parser)
    flags.add(parser, "how to check", _HOW)
    flags.add(parser, "options that it was built with, where its manifest does not tell", _BUILT_WITH)


def main(arguments: argparse.Namespace) -> int:
    path, options = arguments.artifact, flags.options(arguments, {**_BUILT_WITH, **_HOW})
    if not arguments.sources and (arguments.layers or not arguments.cuts):
        raise UsageError("give the source model after the artifact")
    if arguments.layers and options["runner"]:
        raise UsageError("--layers reads inner tensors, which a runner does not give. Run the files of --cuts on it.")
    if arguments.cuts and arguments.cuts.is_file():
        raise UsageError(f"{arguments.cuts} is a file, and --cuts takes a folder")
    require_artifacts(path)
    require_files(*arguments.sources)
    manifest = Manifest.read(manifest_path(path), arguments.artifact_signature)
    if manifest.target not in TARGETS:
        raise ModelError(f"{path}: the manifest names the unknown target {manifest.target!r}")
    report: dict[str, Any] = {}
    if arguments.cuts:
        from modelbuild.check.cuts import write_cuts

        report["cuts"] = write_cuts(path, manifest.target, arguments.cuts, arguments.sources)
        if not arguments.json:
            print(f"{report['cuts']} cuts are in {arguments.cuts}")
    if arguments.sources:
        verdict, layers = _checked(path, manifest, flags.locate(arguments.sources), options, by_layer=arguments.layers)
        report |= verdict.as_json() | ({"by_layer": layers.as_json()} if layers else {})
        if not arguments.json:
            _print_verdict(path, verdict, layers)
    if arguments.json:
        print_json(report)
    return 0 if report.get("passed", True) else MODEL_AT_FAULT


def _checked(
    path: Path, manifest: Manifest, sources: list[Path], options: Values, *, by_layer: bool
) -> tuple[Verdict, Layers | None]:
    with work_folder() as work:
        planned = _planned(path, manifest, sources, options, work)
        (entry,) = planned.entry_points
        model, reference = entry.model, checking.reference(entry)
        has_ranges = any(model.options[name] for name in ("calibration", "lock", "ranges"))
        qdq = entry.qdq if has_ranges or not model.options["samples"] else None
        # Only its target's step knows which of the artifact's tensors is which of the source's.
        building = steps_of(planned) if by_layer else graph_steps_of(entry) if qdq else model.steps()
        carry_out(step for step in [*building, reference] if step.stage != PUBLISH)
        baseline = Baseline(Expected.read(reference.output_paths[0]), model.graph, qdq, bool(model.options["ranges"]))
        runner = options["runner"] and Runner(options["runner"], files_of(path.absolute()), manifest.signature)
        limits = options["limit"] or {}
        with showing(f"Check {path.name}"):
            verdict = compare(path, manifest, baseline, limits, runner)
        ran = verdict.outputs or verdict.not_compared
        if not (by_layer and ran):
            return verdict, None
        table = LayerTable.read(entry.layers)
        if table.gains and not same_bytes(path, planned.staged.files[0]):
            print(f"{path}: note: {_OTHER_GAINS}", file=sys.stderr)
        source = ReferenceModel(sources, read_graph(model.graph), model.options["signature"])
        tolerances = tolerances_of(manifest, baseline, limits)
        with showing(f"Check {path.name} by layer"):
            return verdict, trace_layers(path, manifest, table, source, baseline.expected, tolerances)


def _planned(path: Path, manifest: Manifest, sources: list[Path], options: Values, work: Path) -> Artifact:
    """The plan that built the artifact, as far as the manifest and the flags tell."""
    target = TARGETS[manifest.target]
    inputs = whole_tensors(manifest.inputs, manifest.splits)
    told = {
        "inputs": {t.name: [None if size < 0 else size for size in t.shape] for t in inputs if -1 not in t.shape[1:]},
        "outputs": [tensor.name for tensor in whole_tensors(manifest.source_outputs, manifest.splits)],
        "state": {fed: made for fed, made in manifest.state.items() if any(t.name == fed for t in inputs)},
        "preprocess": manifest.preprocess,
    }
    recorded = resolve({**_BUILT_WITH, **target_options(target)}, {**manifest.options, "check": False}, flags.locate)
    given = {name: value for name, value in options.items() if name in _BUILT_WITH and value is not None}
    source = {manifest.signature: sources} if manifest.signature else sources
    return plan_artifact(target, path.absolute(), source, recorded | told | given, work)


def _print_verdict(path: Path, verdict: Verdict, layers: Layers | None) -> None:
    print(f"{path}: {verdict.artifact}\n{verdict.summary}")
    if layers:
        _print_layers(layers)
    rows = [([name], found.figures, "BAD" * bool(found.problems)) for name, found in verdict.outputs.items()]
    print_metrics(["output"], rows)
    remarks = [spoken(remark, Language.FLAGS) for remark in (*verdict.notes, *verdict.faults)]
    print("", *map(printable, remarks), verdict.outcome, sep="\n")


def _print_layers(found: Layers) -> None:
    rows = [([one.name, one.operator], one.figures, "BAD" * bool(one.problems)) for one in found.layers]
    print_metrics(["layer", "operator"], rows)
    costliest = [(layer.name, layer.operator, f"{layer.added_error:.1e}") for layer in found.costliest]
    print_table(("noisiest layers", "operator", ">added error"), costliest)
    print("", *found.reference.notes, sep="\n")
    none_bad = "Every layer is within the limits." if found.layers else "No layer could be compared."
    print(found.first_bad.as_first_bad if found.first_bad else none_bad)
