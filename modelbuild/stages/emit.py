"""A target's step: fused or QDQ graphs become an artifact, its manifest and the tables of its layers."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from modelbuild.base.errors import ModelError
from modelbuild.base.mentions import mention
from modelbuild.base.writing import write_chunks
from modelbuild.graph import Graph
from modelbuild.graph.files import read_graph
from modelbuild.runtime.manifest import LayerTable, Manifest, manifest_text
from modelbuild.targets.protocol import target_named


def preload(target: str) -> None:
    target_named(target)


def run(
    *,
    graphs: Sequence[Path],
    files: Sequence[Path],
    manifest: Path,
    layers: Sequence[Path],
    target: str,
    options: Mapping[str, Any],
    models: Sequence[Mapping[str, Any]],
    images: Mapping[str, Sequence[int]] | None = None,
) -> list[str]:
    """`layers` has an entry for each graph, and so has `models`: its `signature`, `preprocess` and `input_ranges`.

    `images` has the shapes of the NCHW inputs and outputs that a deployment file has the app exchange as NHWC.
    """
    cores = {model["signature"]: read_graph(graph) for model, graph in zip(models, graphs, strict=True)}
    for model, core in zip(models, cores.values(), strict=True):
        core.metadata.images = images or {}  # for the layout pass
        core.metadata.input_ranges = model["input_ranges"] or {}  # for the range analysis of integers
    emitter = target_named(target)
    if emitter.spec.compiler_options:  # imported by this step alone, so that no other is signed against the compiler
        emitter = import_module(f"modelbuild.targets.{target}.compiler").TARGET
    configured = emitter.spec.configure(options)
    notes = [note for core in cores.values() if emitter.spec.dynamic_batch(configured) for note in _batch_notes(core)]
    emitted = emitter.artifacts(cores, configured)
    for path, chunks in zip(files, emitted[0].files, strict=True):
        write_chunks(path, chunks)
    described = []
    for model, core, made, table in zip(models, cores.values(), emitted, layers, strict=True):
        ports = made.inputs, made.outputs, made.state
        described.append(
            Manifest(target, options, *ports, model["preprocess"], made.splits, made.extras, model["signature"])
        )
        LayerTable(made.layers, core.metadata.gains, core.metadata.float_layers).write(table)
    manifest.write_bytes(manifest_text(described).encode())
    return notes


def _batch_notes(graph: Graph) -> list[str]:
    """A batch that the frontend had to fix is a fault if the user asked for a dynamic one."""
    if not (obstacle := graph.metadata.batch_fixed):
        return []
    if graph.metadata.batch_required:
        hint = f"Write a size in place of None in {mention('inputs')}."
        raise ModelError(f"the batch cannot stay dynamic:\n  {obstacle}\n{hint}")
    return [f"the batch is 1, since it cannot stay dynamic. {obstacle}"]
