"""The Calibrate step: the fused graph, measured on the user's samples."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from modelbuild.base.errors import ModelError, listing
from modelbuild.base.mentions import mention
from modelbuild.graph.batches import bind_batch
from modelbuild.graph.files import read_graph
from modelbuild.quantize.calibration import calibrate
from modelbuild.quantize.range_file import ranges_text
from modelbuild.quantize.range_propagation import propagate_ranges
from modelbuild.quantize.samples import Samples
from modelbuild.quantize.statistics import Statistics


def preload(target: None) -> None:
    import_module("onnxruntime")


def run(
    *,
    fused: Path,
    calibration: Sequence[Path],
    statistics: Path,
    ranges: Path,
    preprocess: Mapping[str, Any] | None = None,
    method: str | float = "mse",
) -> list[str]:
    """Write the statistics, and the same ranges as a MACE range file."""
    if not calibration:
        raise ModelError(f"the lock cannot be written without samples. Give the model {mention('calibration')}.")
    graph = bind_batch(read_graph(fused))
    samples = Samples(calibration, graph, preprocess)
    measured = calibrate(graph, samples, method)
    settings = {"samples": len(samples), "digest": samples.digest(), "method": method, "preprocess": preprocess}
    statistics.write_bytes(Statistics.keyed(graph, measured, settings).text().encode())
    known = {value.label: measurement.for_value(value) for value, measurement in measured.items()}
    ranges.write_bytes(ranges_text(propagate_ranges(graph, known)).encode())
    skipped = listing(file.name for file in samples.skipped)
    return [f"left out of the calibration, as neither arrays nor images: {skipped}"] if skipped else []
