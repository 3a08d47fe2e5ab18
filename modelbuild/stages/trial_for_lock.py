"""Lock: find the layers that one artifact must have in float, for the lock to record."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from modelbuild.base.errors import ModelError
from modelbuild.stages.quantize import Quantization


def run(*, trial: Path, **quantizing: Any) -> None:
    """`quantizing` is what the artifact's Quantize step would get without a lock. With no trial, the file is empty."""
    found = None
    with suppress(ModelError):  # the artifact's own build reports it, and the other targets still need the lock
        found = Quantization(**quantizing).trial()
    trial.write_bytes(found.text().encode() if found else b"")
