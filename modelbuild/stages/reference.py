"""Reference: the outputs that the source model gives, for an artifact to be checked against."""

from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

from modelbuild.base.arrays import Arrays
from modelbuild.base.errors import listing
from modelbuild.check.excitation import declared_distributions
from modelbuild.check.references.choice import ReferenceModel
from modelbuild.check.trials import expect
from modelbuild.graph.files import read_graph

_FROM_CALIBRATION = 8


def preload(target: None) -> None:
    import_module("onnxruntime")


def run(
    *,
    graph: Path,
    expected: Path,
    sources: Sequence[Path] = (),
    samples: Sequence[Path] = (),
    calibration: Sequence[Path] = (),
    preprocess: Mapping[str, Any] | None = None,
    signature: str | None = None,
    input_ranges: Mapping[str, Sequence[float]] | None = None,
    qdq: Path | None = None,
    frontend: str | None = None,
) -> list[str]:
    """`graph` is what the frontend made of `sources`. `qdq` is for a uint8 artifact that has no samples.

    The graph names its frontend too. `frontend` is here so that the step is signed against that one's reference.
    """
    core = read_graph(graph)
    chosen: Iterable[Arrays] | None = None
    notes = []
    if samples or calibration:
        from modelbuild.quantize.samples import Samples

        stream = Samples(samples or calibration, core, preprocess)
        chosen = stream if samples else list(islice(stream, _FROM_CALIBRATION))
        if samples and (skipped := listing(file.name for file in stream.skipped)):
            notes.append(f"left out of the check, as neither arrays nor images: {skipped}")
    quantized = read_graph(qdq) if qdq else None
    declared = None if chosen else declared_distributions(core, preprocess, input_ranges, quantized)
    origin = "samples" if samples else "calibration"
    outcome = expect(
        ReferenceModel(sources, core, signature), chosen, origin, expected, declared=declared, qdq=quantized
    )
    return notes + outcome.basis.notes
