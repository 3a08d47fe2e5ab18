"""A model built for one target."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from modelbuild.plan.artifact_paths import ArtifactPaths
from modelbuild.plan.model import Model
from modelbuild.plan.step import Step
from modelbuild.spec.options import Values, pick
from modelbuild.spec.precision import Precision
from modelbuild.spec.target import TargetSpec


@dataclass(frozen=True)
class Artifact:
    model: Model
    target: TargetSpec[Any]
    options: Values  # all of `target_options`
    staged: ArtifactPaths  # where it is written and checked
    published: ArtifactPaths
    gates: tuple[Step, ...] = ()  # further steps that must succeed before it is published
    stage_options: Mapping[str, Values] = field(default_factory=dict)  # further keywords, by stage

    @cached_property
    def emitted_options(self) -> Values:
        return pick(self.target.table, self.options)

    @cached_property
    def precision(self) -> Precision:
        precision: Precision = self.target.configure(self.options).precision
        return precision

    @cached_property
    def qdq(self) -> Path | None:
        return self.staged.beside(".qdq.onnx") if self.precision.needs_calibration else None

    @cached_property
    def layers(self) -> Path:
        """The table of the artifact's inner tensors."""
        return self.staged.beside(".layers.json")
