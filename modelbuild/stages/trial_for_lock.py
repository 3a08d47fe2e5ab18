"""Lock: find the layers that one artifact must have in float, for the lock to record."""

from pathlib import Path
from typing import Any

from modelbuild.stages.quantize import Quantization


def run(*, trial: Path, **quantizing: Any) -> None:
    """`quantizing` is what the artifact's Quantize step would get without a lock. With no trial, the file is empty."""
    quantization = Quantization(**quantizing)
    trial.write_bytes(quantization.trial().text().encode() if quantization.controls_accuracy else b"")
