"""From a source model to its fused graph."""

from collections.abc import Sequence
from dataclasses import field, replace
from functools import cached_property
from pathlib import Path

from modelbuild.base.errors import UsageError
from modelbuild.base.frozen import frozen
from modelbuild.plan.catalog import SOURCES, format_to_prepare
from modelbuild.plan.markers import PRODUCER, marked
from modelbuild.plan.step import Step, extended
from modelbuild.spec.kinds import NAME, NAMES, PATHS, PATTERN, SHAPE, TENSOR, by_name
from modelbuild.spec.options import Option, Table, Values, pick

FUSED_SUFFIX = ".fused.onnx"

# Each of these reaches the frontend stage as a keyword.
FRONTEND_OPTIONS: Table = {
    "inputs": Option(
        by_name(SHAPE, "a dict from tensor names to shapes"),
        "the tensors to start from, with shapes in the source's layout; a first size of None is a dynamic batch",
    ),
    "outputs": Option(NAMES, "the tensors to return, in order; by default the model's own outputs"),
    "outputs_matching": Option(PATTERN, "also return every tensor whose whole name matches"),
    "constants": Option(
        by_name(TENSOR, "a dict from input names to values"), "inputs to replace with fixed values at build time"
    ),
    "state": Option(
        by_name(NAME, "a dict from input names to output names"),
        "recurrent inputs, each with the output that feeds it on the next step",
    ),
}
OPTIONS: Table = {
    **FRONTEND_OPTIONS,
    "signature": Option(NAME, "the signature of a SavedModel or a .tflite file to convert"),
    "readers": Option(PATHS, "Python files with readers for custom operators"),
}


@frozen
class Model:
    """A source with its options. What users may read of it lies at `stem`, and its other files in `work`."""

    stem: Path
    sources: Sequence[Path]
    options: Values  # all of `artifact.MODEL_OPTIONS`
    work: Path
    asked: Values = field(default_factory=dict)  # of the frontend, by the one target that this model is for

    def __post_init__(self) -> None:
        most = max(spec.most_files for spec in SOURCES.values())
        if not 1 <= len(self.sources) <= most:
            raise UsageError(f"{len(self.sources) or 'no'} source files were given. One model has 1 to {most} files.")

    def file(self, suffix: str) -> Path:
        """An intermediate."""
        return self.work / (self.stem.name + suffix)

    def beside(self, suffix: str) -> Path:
        """A file that users may read."""
        return extended(self.stem, suffix)

    @property
    def subject(self) -> Path:
        """The file that messages name."""
        return self.sources[0]

    @cached_property
    def graph(self) -> Path:
        return self.file(".graph")

    @cached_property
    def fused(self) -> Path:
        return self.beside(FUSED_SUFFIX)

    def steps(self) -> list[Step]:
        preparing = [self._preparation] if self._preparation else []
        sources = tuple(preparing[0].output_paths if preparing else self.sources)
        readers, signature = self.options["readers"] or (), self.options["signature"]
        frontend = Step(
            "Frontend",
            "custom_frontend" if readers else "frontend",
            {"sources": sources} | ({"readers": readers} if readers else {}),
            {"graph": self.graph},
            {**pick(FRONTEND_OPTIONS, self.options), **self.asked, "signature": None if preparing else signature},
            subject=self.subject,
            models=(*sources, *readers),
        )
        markers = marked(PRODUCER, self.fused)
        fuse = Step("Fuse", "fuse", {"graph": self.graph}, {"fused": self.fused}, subject=self.subject, markers=markers)
        return [*preparing, self.with_frontend(frontend), fuse]

    def with_frontend(self, step: Step) -> Step:
        """Returns a step that is told this model's frontend, and so is signed against that one alone."""
        if self._preparation:
            return replace(step, options={**step.options, "frontend": self._preparation.options["frontend"]})
        return replace(step, source=tuple(self.sources))

    @cached_property
    def _preparation(self) -> Step | None:
        spec = format_to_prepare(self.subject) if len(self.sources) == 1 else None
        if not (spec and spec.preparation):
            return None
        return Step(
            spec.preparation.step,
            "prepare",
            {"source": self.subject},
            {"prepared": self.file(spec.preparation.suffix)},
            {"frontend": spec.name, "signature": self.options["signature"]},
            subject=self.subject,
            models=(self.subject,),
        )
