"""Frontend, for a model with readers of its own. Those build on the ONNX frontend, which other models need not."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from modelbuild.frontends.custom_readers import load_readers
from modelbuild.stages import frontend


def run(*, readers: Sequence[Path], **others: Any) -> None:
    with load_readers(readers) as custom:
        frontend.run(custom=custom, **others)
