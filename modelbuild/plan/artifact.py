"""From a model to an artifact in its place: quantize, emit, check, publish."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from modelbuild.plan import checking, model, quantization
from modelbuild.plan.layout import Layout
from modelbuild.plan.model import Model
from modelbuild.plan.options import Options, Table, pick
from modelbuild.plan.step import Step, publish, stem_of
from modelbuild.plan.targets import Target, precision

MODEL_OPTIONS: Table = {**model.OPTIONS, **checking.MODEL_OPTIONS, **quantization.MODEL_OPTIONS}


def target_options(target: Target) -> Table:
    """What a target's builder takes beside a model's options."""
    return {**target.options, **quantization.TARGET_OPTIONS, **checking.TARGET_OPTIONS}


@dataclass(frozen=True)
class Artifact:
    """A model built for one target."""

    model: Model
    target: Target
    options: Options  # all of `target_options`
    staged: Layout  # where it is written and checked
    published: Layout
    gates: tuple[Step, ...] = ()  # further steps that must succeed before it is published

    @cached_property
    def emitted_options(self) -> Options:
        return pick(self.target.options, self.options)

    @property
    def qdq(self) -> Path | None:
        return self.staged.beside(".qdq.onnx") if precision(self.options) == "uint8" else None

    @property
    def layers(self) -> Path:
        """The table of the artifact's inner tensors."""
        return self.staged.beside(".layers.json")

    def steps(self) -> list[Step]:
        """All that it needs, the model's own steps included, in an order that they can run in."""
        checks = [*checking.steps(self), *self.gates]
        return [*self.graph_steps(), self._emit(), *checks, self._publish(checks)]

    def graph_steps(self) -> list[Step]:
        """The steps that make the graph which it is written from."""
        steps = self.model.steps()
        if self.qdq:
            steps += quantization.steps(self.model, self.qdq, self.target.name, self.emitted_options, self.options)
        return steps

    def _emit(self) -> Step:
        return Step(
            self.target.builder,
            "emit",
            {"graph": self.qdq or self.model.fused},
            {"files": self.staged.files, "manifest": self.staged.manifest, "layers": self.layers},
            {
                "target": self.target.name,
                "options": self.emitted_options,
                "preprocess": self.model.options["preprocess"],
                "input_ranges": self.model.options["input_ranges"],
            },
            subject=self.model.subject,
        )

    def _publish(self, checks: Sequence[Step]) -> Step:
        staged, published = self.staged, self.published
        copies = dict(zip(staged.files, published.files, strict=True)) | {staged.manifest: published.manifest}
        verdicts = tuple(path for step in checks for path in step.output_paths)
        if staged.report in verdicts:
            return publish(copies | {staged.report: published.report}, published.markers, after=verdicts)
        return publish(copies, published.markers, after=verdicts, obsoletes=(published.report,))


def artifact(target: Target, path: Path, source: Model | Sequence[Path], options: Options, work: Path) -> Artifact:
    """The artifact at `path`, with its intermediates in the folder `work`.

    `options` are all of `target_options` and, where `source` is files, all of `MODEL_OPTIONS` too.
    """
    published = Layout(stem_of(path, *target.suffixes), target.suffixes)
    staged = replace(published, stem=work / published.stem.name)
    options = {**options, **target.settle(options)}
    own_stem = staged.files[0]
    if not isinstance(source, Model):
        source = Model(own_stem, source, pick(MODEL_OPTIONS, options), work)
    if asked := target.asks_frontend(options):
        source = replace(source, stem=own_stem, work=work, asked=asked)
    return Artifact(source, target, pick(target_options(target), options), staged, published)
