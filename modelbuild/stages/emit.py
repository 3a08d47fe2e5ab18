"""A target's step: a fused or QDQ graph becomes an artifact, its manifest and the table of its layers."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from modelbuild.graph.files import read_graph
from modelbuild.targets.layer_table import LayerTable
from modelbuild.targets.manifest import Manifest
from modelbuild.targets.protocol import target_named


def run(
    *,
    graph: Path,
    files: Sequence[Path],
    manifest: Path,
    layers: Path,
    target: str,
    options: Mapping[str, Any],
    preprocess: Mapping[str, Any] | None = None,
) -> None:
    core = read_graph(graph)
    artifact = target_named(target).emit(core, **options)
    for path, chunks in zip(files, artifact.files, strict=True):
        with path.open("wb") as file:
            file.writelines(chunks)
    described = Manifest(
        target, options, artifact.inputs, artifact.outputs, artifact.state, preprocess, artifact.splits, artifact.extras
    )
    manifest.write_bytes(described.text().encode())
    LayerTable(artifact.layers, core.facts.get("gains", {})).write(layers)
