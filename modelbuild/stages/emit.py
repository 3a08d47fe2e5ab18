"""A target's step: a fused or QDQ graph becomes an artifact, its manifest and the table of its layers."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from modelbuild.base.errors import ModelError
from modelbuild.graph import Graph
from modelbuild.graph.files import read_graph
from modelbuild.runtime.manifest import LayerTable, Manifest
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
    images: Mapping[str, Sequence[int]] | None = None,
    input_ranges: Mapping[str, Sequence[float]] | None = None,
) -> list[str]:
    """`images` has the shapes of the NCHW inputs and outputs that a deployment file has the app exchange as NHWC."""
    core = read_graph(graph)
    core.metadata.images = images or {}  # for the layout pass
    core.metadata.input_ranges = input_ranges or {}  # for the range analysis of integers
    emitter = target_named(target)
    configured = emitter.spec.configure(options)
    notes = _batch_notes(core) if emitter.spec.dynamic_batch(configured) else []
    artifact = emitter.artifact(core, configured)
    for path, chunks in zip(files, artifact.files, strict=True):
        with path.open("wb") as file:
            file.writelines(chunks)
    described = Manifest(
        target, options, artifact.inputs, artifact.outputs, artifact.state, preprocess, artifact.splits, artifact.extras
    )
    manifest.write_bytes(described.text().encode())
    LayerTable(artifact.layers, core.metadata.gains).write(layers)
    return notes


def _batch_notes(graph: Graph) -> list[str]:
    """A batch that the frontend had to fix is a fault if the user asked for a dynamic one."""
    if not (obstacle := graph.metadata.batch_fixed):
        return []
    if graph.metadata.batch_required:
        raise ModelError(f"the batch cannot stay dynamic:\n  {obstacle}\nWrite a size in place of None in `inputs`.")
    return [f"the batch is 1, since it cannot stay dynamic. {obstacle}"]
