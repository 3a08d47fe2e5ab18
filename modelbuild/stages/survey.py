"""Report, for one artifact: all that the page says about it."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from modelbuild.check.comparison import tolerances_of
from modelbuild.check.expected import Expected
from modelbuild.check.judge import Baseline
from modelbuild.check.layers import trace_layers
from modelbuild.check.references.choice import ReferenceModel
from modelbuild.check.report.fusions import fusions
from modelbuild.check.summary import Summary
from modelbuild.check.verdict import Verdict
from modelbuild.graph.files import read_graph
from modelbuild.runtime import running
from modelbuild.runtime.manifest import LayerTable, Manifest, Port


def run(
    *,
    files: Sequence[Path],
    manifest: Path,
    layers: Path,
    report: Path | None,
    fused: Path,
    sources: Sequence[Path],
    graph: Path,
    expected: Path,
    survey: Path,
    target: str,
    frontend: str | None,
    signature: str | None,
    budget: Mapping[str, int],
    entry_point: str | None = None,
) -> None:
    """`sources`, `graph`, `frontend` and `expected` are the Reference step's. `report` is any check file."""
    described, table, right = Manifest.read(manifest, entry_point), LayerTable.read(layers), Expected.read(expected)
    summary = Summary.of(running.load(files[0], target, entry_point), files)
    verdict = Verdict.read(report) if report else None
    tolerances = tolerances_of(described, Baseline(right, graph), verdict.limits if verdict else {})
    reference = ReferenceModel(sources, read_graph(graph), signature)
    source_names = {port.artifact_name: port.name for port in (*table.ports, *described.outputs)}
    entries = summary.as_json() | {
        "options": described.options,
        "budget": budget,
        "ports": {
            "input": list(map(Port.as_json, described.inputs)),
            "output": list(map(Port.as_json, described.outputs)),
        },
        "fusions": fusions(read_graph(fused), summary.operations, source_names).most_common(),
        "float_layers": table.float_layers,
        "check": verdict and verdict.as_json(),
        "check_summary": verdict and verdict.summary,
        "check_notes": verdict and verdict.weak,
        "by_layer": trace_layers(files[0], described, table, reference, right, tolerances).as_json(),
    }
    survey.write_bytes(json.dumps(entries).encode())
