"""From a source model to its fused graph."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from modelbuild.errors import UsageError
from modelbuild.plan.kinds import NAME, NAMES, PATHS, PATTERN, SHAPE, TENSOR, by_name
from modelbuild.plan.markers import PRODUCER, marked
from modelbuild.plan.options import Option, Options, Table, pick
from modelbuild.plan.sources import needs_freezing
from modelbuild.plan.step import Step, extended

FUSED_SUFFIX = ".fused.onnx"

# Each of these reaches the frontend stage as a keyword.
FRONTEND_OPTIONS: Table = {
    "inputs": Option(
        by_name(SHAPE, "a dict from tensor names to shapes"),
        "a tensor to start from and its shape, in the source's layout; a first size of None leaves the batch free",
    ),
    "outputs": Option(NAMES, "the tensors to end at, in order"),
    "outputs_matching": Option(PATTERN, "a regular expression for the tensors to end at"),
    "constants": Option(by_name(TENSOR, "a dict from input names to values"), "an input to bind at build time"),
    "state": Option(
        by_name(NAME, "a dict from input names to output names"), "an input that takes an output of the step before"
    ),
}
OPTIONS: Table = {
    **FRONTEND_OPTIONS,
    "signature": Option(NAME, "the signature of a SavedModel to convert"),
    "readers": Option(PATHS, "a Python file with readers for custom operators"),
}


@dataclass(frozen=True)
class Model:
    """A source with its options. What users may read of it lies at `stem`, and its other files in `work`."""

    stem: Path
    sources: Sequence[Path]
    options: Options  # all of `artifact.MODEL_OPTIONS`
    work: Path
    asked: Options = field(default_factory=dict)  # of the frontend, by the one target that this model is for

    def __post_init__(self) -> None:
        if len(self.sources) not in (1, 2):
            raise UsageError(f"the source is one model, or Caffe's two files, but {len(self.sources)} were given")
        if self.options["signature"] and not self.frozen:
            raise UsageError(f"signature is for a SavedModel, which {self.subject.name} is not")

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
    def frozen(self) -> Path | None:
        return self.file(".frozen.pb") if len(self.sources) == 1 and needs_freezing(self.subject) else None

    @property
    def graph(self) -> Path:
        return self.file(".graph.onnx")

    @property
    def fused(self) -> Path:
        return self.beside(FUSED_SUFFIX)

    def steps(self) -> list[Step]:
        sources = (self.frozen,) if self.frozen else tuple(self.sources)
        readers = self.options["readers"] or ()
        frontend = Step(
            "Frontend",
            "frontend",
            {"sources": sources, "readers": readers},
            {"graph": self.graph},
            {**pick(FRONTEND_OPTIONS, self.options), **self.asked},
            subject=self.subject,
            models=(*sources, *readers),
        )
        markers = marked(PRODUCER, self.fused)
        fuse = Step("Fuse", "fuse", {"graph": self.graph}, {"fused": self.fused}, subject=self.subject, markers=markers)
        return [self._freeze(), frontend, fuse] if self.frozen else [frontend, fuse]

    def _freeze(self) -> Step:
        return Step(
            "Freeze",
            "freeze",
            {"source": self.subject},
            {"frozen": self.frozen},
            {"signature": self.options["signature"]},
            subject=self.subject,
            models=(self.subject,),
        )
