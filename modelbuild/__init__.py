"""Build neural networks with SCons: checked, cached and reproducible.

The names in `__all__` and the module `modelbuild.custom` are the whole Python interface.
Every other module is private and may change in any release.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from modelbuild.base.errors import ModelError
from modelbuild.version import __version__

if TYPE_CHECKING:
    from collections.abc import Mapping
    from os import PathLike

    from numpy.typing import ArrayLike, NDArray

__all__ = ["ModelError", "__version__", "exists", "generate", "run"]

# onnxruntime reads this as it loads. It is set here because every process that runs a step imports this module first.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Each function imports on use: SCons loads this module on every build and must not pay for NumPy.


def generate(env: Any) -> None:
    """Add modelbuild's builders to an SCons environment."""
    from modelbuild.base.cpython import collect_rarely

    collect_rarely()  # before the imports, whose objects all live on
    from modelbuild.scons import tool

    tool.generate(env)


def exists(env: Any) -> bool:
    """Tell SCons that the tool is available."""
    return True


def run(
    artifact: str | PathLike[str], inputs: Mapping[str, ArrayLike], *, raw: bool = False, signature: str | None = None
) -> dict[str, NDArray[Any]]:
    """Run an artifact on its runtime or a simulator, and return its outputs in order, then any memory outputs.

    Tensors have the source model's names and layouts, by the manifest beside the artifact, and an output whose length
    depends on the data is trimmed. With `raw` they are as the artifact has them, and no manifest is needed.
    `signature` picks one of a LiteRT artifact's signatures in place of the first. Raises `ModelError` for a file that
    the real runtime would refuse or compute wrongly, and for an operator that is not simulated.
    """
    from modelbuild.runtime import detection

    return detection.run(artifact, inputs, raw=raw, signature=signature)
