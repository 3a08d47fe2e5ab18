"""Artifacts that users name, whose target no plan tells. No stage may import this, since it knows every target."""

import filecmp
from collections.abc import Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from modelbuild.base.arrays import Arrays
from modelbuild.base.errors import ModelError, errors_in
from modelbuild.base.mentions import Language
from modelbuild.formats.protobuf import wire
from modelbuild.plan.catalog import TARGETS, narrowest_first
from modelbuild.runtime import running
from modelbuild.runtime.manifest import Manifest, manifest_path
from modelbuild.runtime.program import Program

MAIN_SUFFIXES = sorted({spec.suffixes[0] for spec in TARGETS.values()})


def load(path: Path, signature: str | None = None) -> Program:
    """Loads an artifact for the target that its manifest names or, failing that, whose loader recognizes it."""
    try:
        content = wire.mapped(path)
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror}") from error
    names = [spec.name for spec in narrowest_first(TARGETS.values())]
    with suppress(ModelError):
        stated = Manifest.read(manifest_path(path)).target
        names.sort(key=lambda name: name != stated)
    if name := next((name for name in names if running.loader_of(name).recognizes(content)), None):
        return running.load(path, name, signature)
    builders = ", ".join(spec.builder for spec in TARGETS.values())
    raise ModelError(f"{path}: the file is not a whole artifact, expected one of: {builders}")


@errors_in(Language.KEYWORDS)
def run(
    artifact: str | PathLike[str], inputs: Mapping[str, ArrayLike], *, raw: bool = False, signature: str | None = None
) -> Arrays:
    path = Path(artifact)
    program = load(path, signature)
    feeds = {name: np.asarray(value) for name, value in inputs.items()}
    if raw:
        return program.run(feeds)
    return running.run_as_source(program, Manifest.read(manifest_path(path), signature), feeds)


def files_of(artifact: Path) -> list[Path]:
    """Returns an artifact's main file, and those that lie beside it for its runtime, such as MACE's weights."""
    specs = [spec for spec in TARGETS.values() if spec.suffixes[0] == artifact.suffix] or TARGETS.values()
    others = {artifact.with_suffix(suffix) for spec in specs for suffix in spec.suffixes[1:]}
    return [artifact, *sorted(filter(Path.is_file, others))]


def same_bytes(one: Path, other: Path) -> bool:
    pairs = zip(files_of(one), files_of(other), strict=False)  # equal main files have as many beside them
    return all(filecmp.cmp(*pair, shallow=False) for pair in pairs)
