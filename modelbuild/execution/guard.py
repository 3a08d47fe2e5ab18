"""The guard on every output: nothing replaces or removes a file that it reads, or that modelbuild did not write."""

import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from modelbuild.base.errors import UsageError
from modelbuild.base.messages import shown
from modelbuild.execution.digest_cache import DigestCache
from modelbuild.execution.inputs import files_of_model
from modelbuild.plan.markers import Marker
from modelbuild.plan.step import Step

Outputs = Mapping[Path, Marker | None]  # None for a file in a folder of modelbuild's own


def conflicts(
    outputs: Outputs, inputs: Iterable[Path], was_built: Callable[[Path], bool] = lambda path: False
) -> dict[Path, str]:
    """Returns the outputs that must be left alone, each with the reason. `was_built` vouches for a damaged one."""
    read = {_identity(path): path for path in inputs}
    found = {}
    for path, marker in outputs.items():
        real = Path(os.path.realpath(path))  # `a/../b` is `b` once the folder `a` has been made
        if source := read.get(_identity(real)):
            named = "its own source" if source == path else f"its own source {shown(source)}"
            found[path] = f"{shown(path)} would be written over {named}. Choose another name for the output."
        elif real.exists() and not real.is_file():
            found[path] = f"{shown(path)} is a folder or a device, and a file was to be written there."
        elif marker and real.exists() and real.stat().st_size and not marker.is_present() and not was_built(path):
            found[path] = (
                f"{shown(path)} already exists, and is not a file that modelbuild wrote there. "
                "Choose another name for the output, or remove that file."
            )
    return found


def conflicts_of_plan(
    steps: Sequence[Step], digest_cache: DigestCache, was_built: Callable[[Path], bool] = lambda path: False
) -> dict[Path, str]:
    """`conflicts` for all that some steps may write or remove."""
    outputs = {path: step.markers.get(path) for step in steps for path in (*step.output_paths, *step.obsoletes)}
    inputs = {path for step in steps for path in step.input_paths if path not in outputs}
    for model in {path for step in steps for path in step.models if path not in outputs}:
        with suppress(OSError):  # the step that reads it will report this
            inputs.update(files_of_model(model, digest_cache))
    return conflicts(outputs, sorted(inputs), was_built)


def protect(outputs: Outputs, inputs: Iterable[Path], was_built: Callable[[Path], bool] = lambda path: False) -> None:
    """Raises unless a command that reads these models, artifacts and samples may write these files."""
    refuse(conflicts(outputs, [file for path in inputs for file in files_of_model(path, DigestCache())], was_built))


def refuse(found: Mapping[Path, str]) -> None:
    """Raises the first of some conflicts, if there is one."""
    for reason in found.values():
        raise UsageError(reason)


def _identity(path: Path) -> Hashable:
    """Equal for two names of one file, whether through links or in another letter case."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)
