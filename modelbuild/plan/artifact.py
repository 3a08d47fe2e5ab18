"""One or more models built for one target."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import field
from functools import cached_property
from pathlib import Path
from typing import Any

from modelbuild.base.frozen import frozen
from modelbuild.plan.artifact_paths import ArtifactPaths
from modelbuild.plan.model import Model
from modelbuild.plan.step import Step, extended
from modelbuild.spec.options import Values, pick
from modelbuild.spec.precision import Precision
from modelbuild.spec.target import TargetSpec


@frozen
class Artifact:
    models: Mapping[str | None, Model]  # by the name of its signature, or one model under None
    target: TargetSpec[Any]
    options: Values  # all of `target_options`
    staged: ArtifactPaths  # where it is written and checked
    published: ArtifactPaths
    gates: tuple[Step, ...] = ()  # further steps that must succeed before it is published
    stage_options: Mapping[str, Values] = field(default_factory=dict)  # further keywords, by stage
    is_part: bool = False  # of another artifact, so that users are told only of that one

    @cached_property
    def emitted_options(self) -> Values:
        return pick(self.target.table, self.options)

    @cached_property
    def quantized_options(self) -> Values:
        """The target's options that bear on the QDQ graph."""
        return {name: value for name, value in self.emitted_options.items() if name not in self.target.compiler_options}

    @cached_property
    def precision(self) -> Precision:
        precision: Precision = self.target.configure(self.options).precision
        return precision

    @cached_property
    def entry_points(self) -> list[EntryPoint]:
        return [EntryPoint(self, signature, model) for signature, model in self.models.items()]

    @property
    def sources(self) -> tuple[Path, ...]:
        return tuple(source for model in self.models.values() for source in model.sources)

    @property
    def has_signatures(self) -> bool:
        return None not in self.models


@frozen
class EntryPoint:
    """One model of an artifact. Each is quantized, checked and reported by itself."""

    artifact: Artifact
    signature: str | None
    model: Model

    def beside(self, suffix: str) -> Path:
        """Returns the path of an intermediate file."""
        return self.artifact.staged.beside(signature_infix(self.signature) + suffix)

    @cached_property
    def quantized_stem(self) -> Path:
        """Where the QDQ graph lies, and what follows from it alone. Builds for several chips share those files."""
        artifact = self.artifact
        if not artifact.target.compiler_options:
            return self.beside("")
        limits = artifact.options["check"] if isinstance(artifact.options["check"], Mapping) else {}
        settings = json.dumps([artifact.quantized_options, artifact.options["float_layers"], limits]).encode()
        return self.model.file(f".{artifact.target.name}-{hashlib.sha256(settings).hexdigest()[:8]}")

    @cached_property
    def qdq(self) -> Path | None:
        return extended(self.quantized_stem, ".qdq.onnx") if self.artifact.precision.needs_calibration else None

    @cached_property
    def layers(self) -> Path:
        """The table of the artifact's inner tensors."""
        return self.beside(".layers.json")

    @cached_property
    def report(self) -> Path:
        """The check file. Without signatures it is the artifact's own."""
        return self.beside(".check.json")


def signature_infix(signature: str | None) -> str:
    """Returns what keeps the files of one signature apart from those of another."""
    return f".{signature}" if signature else ""
