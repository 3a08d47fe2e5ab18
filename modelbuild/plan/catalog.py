"""Every source format and target, found by listing their folders.

No stage may import this module, or an edit to any spec would rebuild everything.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from modelbuild.formats.protobuf import wire
from modelbuild.spec.source import SourceSpec, source_spec
from modelbuild.spec.target import TargetSpec, target_spec

Spec = TypeVar("Spec", SourceSpec, TargetSpec[Any])


def _listed(package: str, spec_named: Callable[[str], Spec]) -> dict[str, Spec]:
    folder = Path(__file__).parent.parent / package
    inner = sorted(entry.name for entry in os.scandir(folder) if entry.is_dir())
    return {name: spec_named(name) for name in inner if (folder / name / "spec.py").exists()}


SOURCES: Mapping[str, SourceSpec] = _listed("frontends", source_spec)
TARGETS: Mapping[str, TargetSpec[Any]] = _listed("targets", target_spec)


def narrowest_first(specs: Iterable[Spec]) -> list[Spec]:
    """Orders specs for recognizing a file that more than one may fit."""
    by_name = {spec.name: spec for spec in specs}

    def depth(spec: Spec) -> int:
        return 1 + depth(by_name[spec.narrows]) if spec.narrows in by_name else 0

    return sorted(by_name.values(), key=depth, reverse=True)


_SOURCES_IN_ORDER = narrowest_first(SOURCES.values())


def format_of(file: Path) -> str | None:
    """Returns the name of the format that a file's content has, if one can be told."""
    content = wire.mapped(file)
    return next((spec.name for spec in _SOURCES_IN_ORDER if spec.recognizes(content)), None)


def format_to_prepare(source: Path) -> SourceSpec | None:
    """Returns the format, if any, whose frontend needs a step before it to read this source."""
    return next((spec for spec in _SOURCES_IN_ORDER if spec.preparation and spec.preparation.is_needed(source)), None)
