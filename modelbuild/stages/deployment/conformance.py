"""Check: that sources and artifact are what the deployment file says that they are."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from modelbuild.base.errors import ModelError
from modelbuild.check.metrics import measure, violations
from modelbuild.execution.digest_cache import sha256
from modelbuild.graph.shapes import TO_CHANNELS_LAST, inverse, keeps_order
from modelbuild.runtime import running
from modelbuild.runtime.manifest import Manifest, Port
from modelbuild.shipping.validation_data import read_tensor

Declared = Sequence[Mapping[str, Any]]

_MACES_THRESHOLDS = {"cpu": 0.999, "gpu": 0.995, "quantized": 0.98}


def run(
    *,
    sources: Sequence[Path],
    files: Sequence[Path],
    manifest: Path,
    samples: Path | None,
    expected: Sequence[Path],
    verdict: Path,
    target: str,
    checksums: Sequence[str | None],
    inputs: Declared,
    outputs: Declared,
    min_cosine: float | None,
    notes: list[str],
) -> list[str]:
    described = Manifest.read(manifest)
    faults = [
        f"{source} has the SHA-256 {found}, not {claimed}"
        for source, claimed in zip(sources, checksums, strict=True)
        if claimed and (found := sha256(source)) != claimed
    ]
    for side, declared, ports in (("input", inputs, described.inputs), ("output", outputs, described.outputs)):
        by_name = {port.name: port for port in ports}
        faults += [fault for tensor in declared for fault in _interface_faults(side, tensor, by_name[tensor["name"]])]
    if not faults and samples and expected:
        device = "quantized" if described.target_options.precision.needs_calibration else described.options["runtime"]
        least = _MACES_THRESHOLDS[device] if min_cosine is None else min_cosine
        faults += _number_faults(files[0], described, samples, dict(zip(expected, outputs, strict=True)), least)
    if faults:
        raise ModelError("\n  ".join([f"the {target} model {files[0].stem} is not as described:", *faults]))
    verdict.write_bytes(b"")
    return notes


def _interface_faults(side: str, tensor: Mapping[str, Any], port: Port) -> Iterator[str]:
    name, shape = tensor["name"], tuple(tensor["shape"])
    if tensor["dtype"] not in (None, port.artifact_dtype):
        yield f"{side}_data_types: {name!r} is {port.artifact_dtype}, not {tensor['dtype']}"
    if math.prod(shape) != math.prod(port.shape):
        yield f"{side}_shapes: {name!r} is {','.join(map(str, port.shape))}, not {','.join(map(str, shape))}"
    elif side == "input" and len(shape) == 4:
        # MACE transposes what the app feeds only from NCHW to NHWC, and only into an image.
        held = tuple(tensor["source_order"][axis] for axis in port.perm)
        if not keeps_order(shape, held) and (held, tensor["format"]) != (TO_CHANNELS_LAST, "NCHW"):
            right = "NHWC" if port.perm == TO_CHANNELS_LAST else "NONE, with the source model's own shape"
            yield f"input_data_formats: {name!r} cannot be fed as {tensor['format']}. Declare it {right}."


def _number_faults(
    artifact: Path, manifest: Manifest, samples: Path, expected: Mapping[Path, Mapping[str, Any]], min_cosine: float
) -> Iterator[str]:
    with np.load(samples) as archive:
        results = running.run_as_source(
            running.load(artifact, manifest.target), manifest, {name: archive[name][0] for name in archive}
        )
    for file, tensor in expected.items():
        got, order = results[tensor["name"]], tensor["source_order"]
        as_the_app_sees_it = got.transpose(inverse(order)) if got.ndim == len(order) else got
        metrics = measure([as_the_app_sees_it.ravel()], [read_tensor(file, tensor).ravel()])
        yield from (
            f"{tensor['name']!r} against {file}: {why}" for why in violations(metrics, {"min_cosine": min_cosine})
        )
