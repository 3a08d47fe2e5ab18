"""Report, for one artifact: all that the page says about it and its source."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from modelbuild.check.comparison import compare, tolerances_of
from modelbuild.check.expected import Expected
from modelbuild.check.judge import Baseline
from modelbuild.check.layers import trace_layers
from modelbuild.check.references.choice import ReferenceModel
from modelbuild.check.report import facts
from modelbuild.check.report.fusions import fusions
from modelbuild.check.source_summary import summarize_source
from modelbuild.check.summary import Summary
from modelbuild.check.verdict import Verdict
from modelbuild.graph.files import read_graph
from modelbuild.runtime import running
from modelbuild.runtime.manifest import LayerTable, Manifest, Port
from modelbuild.spec.source import source_spec
from modelbuild.spec.target import target_spec


def run(
    *,
    files: Sequence[Path],
    manifest: Path,
    layers: Path,
    report: Path | None,
    fused: Path,
    sources: Sequence[Path],
    graph: Path,
    qdq: Path | None,
    expected: Path,
    survey: Path,
    target: str,
    frontend: str | None,
    signature: str | None,
    budget: Mapping[str, int],
    has_range_file: bool,
    listings: Sequence[Sequence[tuple[str, str]]],
    entry_point: str | None = None,
) -> None:
    """`sources`, `graph`, `frontend` and `expected` are the Reference step's, and `listings` names the sources' files.

    `report` is the check file. An artifact that has none is compared here, and fails nothing.
    """
    described, table, right = Manifest.read(manifest, entry_point), LayerTable.read(layers), Expected.read(expected)
    summary = Summary.of(running.load(files[0], target, entry_point), files)
    baseline = Baseline(right, graph, qdq, has_range_file)
    verdict = Verdict.read(report) if report else compare(files[0], described, baseline, {})
    reference = ReferenceModel(sources, read_graph(graph), signature)
    tolerances = tolerances_of(described, baseline, verdict.limits)
    source_files = {path.parent / name for path, listed in zip(sources, listings, strict=True) for name, _ in listed}
    source_names = {port.artifact_name: port.name for port in (*table.ports, *described.outputs)}
    entries = {
        "source": {
            "files": [path.name for path in sources],
            "format": source_spec(reference.graph.metadata.frontend).title,
            **facts.costs(summarize_source(reference.graph, list(source_files))),
        },
        "builder": target_spec(target).builder,
        "precision": described.target_options.precision.name,
        "for_gpu": described.options.get("runtime") == "gpu",
        "description": summary.description,
        **facts.costs(summary),
        **facts.operators(summary),
        "budget": budget,
        "ports": {
            "input": list(map(Port.as_json, described.inputs)),
            "output": list(map(Port.as_json, described.outputs)),
        },
        "fusions": fusions(read_graph(fused), summary.operations, source_names).most_common(),
        "float_layers": table.float_layers,
        **facts.outcome(verdict, right, was_checked=report is not None),
        "by_layer": facts.by_layer(
            trace_layers(files[0], described, table, reference, right, tolerances), reference.graph
        ),
    }
    survey.write_bytes(json.dumps(entries).encode())
