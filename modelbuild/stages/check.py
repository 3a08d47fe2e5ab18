"""Check: run an artifact's bytes, and fail unless they give the reference's outputs."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from modelbuild.base.errors import ModelError
from modelbuild.base.mentions import Blank, mention
from modelbuild.check.comparison import compare, tolerances_of
from modelbuild.check.expected import Expected
from modelbuild.check.judge import Baseline
from modelbuild.check.metrics import OutputLimits
from modelbuild.check.references.choice import ReferenceModel
from modelbuild.check.runner import Runner
from modelbuild.graph.files import read_graph
from modelbuild.plan.command import join_files
from modelbuild.runtime.manifest import LayerTable, Manifest, subject
from modelbuild.runtime.running import loader_of

_UNCHECKED = f"build it with {mention('check', False)}"
_LAYERS = f"To see every layer, {_UNCHECKED} and run: modelbuild check --layers ARTIFACT SOURCE"
_CUTS = f"To find the first wrong layer, {_UNCHECKED} and run: modelbuild check ARTIFACT --cuts FOLDER"
_LIMITS = f"If you can accept the difference, set its limit with {mention('check', {'NAME': Blank('limit')})}."


def preload(target: str) -> None:
    loader_of(target)


def run(
    *,
    files: Sequence[Path],
    manifest: Path,
    layers: Path,
    expected: Path,
    graph: Path,
    report: Path,
    target: str,
    limits: OutputLimits,
    entry_point: str | None = None,
    qdq: Path | None = None,
    has_range_file: bool = False,
    runner: Sequence[str | None] = (),
    runner_files: Sequence[Path] = (),
) -> list[str]:
    """`graph` is the one that `expected` was made with, and `entry_point` the artifact's signature to run.

    The report is written whatever the verdict.
    """
    described, right = Manifest.read(manifest, entry_point), Expected.read(expected)
    device = Runner(join_files(runner, runner_files), files, entry_point) if runner else None
    model = Baseline(right, graph, qdq, has_range_file)
    verdict = compare(files[0], described, model, limits, device)
    verdict.write(report)
    if verdict.passed:
        return verdict.notes
    lines = [f"{subject(files[0], target, entry_point)} failed its check, {verdict.summary}:"]
    lines += [f"  {fault}" for fault in verdict.faults]
    if device:  # whose layers the simulator's would not show
        raise ModelError("\n".join([*lines, _CUTS, _LIMITS] if verdict.outputs else lines))
    from modelbuild.check.layers import trace_layers

    hints = [_LAYERS, _LIMITS]
    with suppress(ModelError):  # an artifact that does not run has no layers to show
        reference = ReferenceModel((), read_graph(graph))
        tolerances = tolerances_of(described, model, limits)
        traced = trace_layers(files[0], described, LayerTable.read(layers), reference, right, tolerances)
        lines += [traced.first_bad.as_first_bad] if traced.first_bad else []
        hints = hints if traced.layers else [_LIMITS]  # a compiled artifact shows none
    raise ModelError("\n".join([*lines, *hints]))
