"""`modelbuild run`: an artifact on its runtime or its simulator."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from modelbuild.base.arrays import Array, Arrays
from modelbuild.check.interface import ArtifactInterface
from modelbuild.check.runner import save_npz
from modelbuild.cli.reporting import (
    add_json_flag,
    add_signature_flag,
    print_json,
    print_table,
    require_artifacts,
    require_files,
)
from modelbuild.execution import guard
from modelbuild.execution.atomic_outputs import AtomicOutputs
from modelbuild.graph.shapes import shown
from modelbuild.plan.markers import marked
from modelbuild.runtime.detection import MAIN_SUFFIXES, files_of
from modelbuild.runtime.manifest import manifest_path

_VALUES_SHOWN = 10
_COMMENT = b"Outputs of modelbuild run"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("artifact", type=Path, metavar="ARTIFACT", help=f"the main file: {', '.join(MAIN_SUFFIXES)}")
    parser.add_argument(
        "inputs", type=Path, nargs="*", metavar="INPUT", help="an .npz, an .npy, an image or a folder; else random"
    )
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="an .npz to write the outputs to")
    parser.add_argument("--raw", action="store_true", help="use the artifact's own names and layouts, not the source's")
    add_signature_flag(parser)
    add_json_flag(parser)


def main(arguments: argparse.Namespace) -> None:
    artifact, output = arguments.artifact, arguments.output
    require_artifacts(artifact)
    require_files(*arguments.inputs)
    if output:
        read = [*files_of(artifact), manifest_path(artifact), *arguments.inputs]
        guard.protect(marked(_COMMENT, output), read)
    raw = arguments.raw or not manifest_path(artifact).exists()
    interface = ArtifactInterface(artifact, raw=raw, signature=arguments.signature)
    runs = list(map(interface.step, interface.samples(arguments.inputs, random_count=1)))
    trimmed = {port.name for port in interface.manifest.outputs if port.valid} if interface.manifest else set()
    outputs: Arrays = {}
    for name in runs[0]:
        outputs |= _gathered(name, [run[name] for run in runs], is_trimmed=name in trimmed)
    if output:
        _save(outputs, output.absolute())
    if arguments.json:
        print_json({"outputs": {name: _described(tensor) for name, tensor in outputs.items()}})
        return
    fed = f"{len(runs)} sample{'s' * (len(runs) > 1)}" if arguments.inputs else "a random input"
    print(f"{artifact}: {interface.program.description}, run on {fed}")
    print_table(
        ("output", "type", "values"), [(n, f"{t.dtype}{shown(t.shape)}", _glance(t)) for n, t in outputs.items()]
    )


def _gathered(name: str, results: Sequence[Array], *, is_trimmed: bool) -> Arrays:
    """Several samples lie as they do in a file of inputs: along a batch of 1, or else along a new first axis.

    Results whose length depends on the data cannot lie in one array, so each is named `output/sample`.
    """
    if len(results) == 1:
        return {name: results[0]}
    if is_trimmed:
        return {f"{name}/{index}": result for index, result in enumerate(results)}
    return {name: np.concatenate(results) if results[0].shape[:1] == (1,) else np.stack(results)}


def _save(outputs: Arrays, path: Path) -> None:
    with AtomicOutputs([path]) as drafts:
        save_npz(drafts.paths[path], outputs, comment=_COMMENT)
        drafts.commit()


def _described(tensor: Array) -> dict[str, object]:
    values = np.where(np.isfinite(tensor), tensor.astype(object), np.array(None))  # JSON has no NaN
    return {"shape": tensor.shape, "dtype": tensor.dtype.name, "values": values.tolist()}


def _glance(tensor: Array) -> str:
    if tensor.size <= _VALUES_SHOWN:
        return " ".join(f"{value:.4g}" for value in tensor.astype(np.float64).flat)
    place = list(map(int, np.unravel_index(tensor.argmax(), tensor.shape)))
    return f"from {float(tensor.min()):.4g} to {float(tensor.max()):.4g} at {place}, mean {tensor.mean():.4g}"
