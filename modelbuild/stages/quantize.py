"""The Quantize step: the fused graph as a QDQ graph, for the kernels of one target."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

from modelbuild.base.arrays import Arrays
from modelbuild.base.errors import ModelError, listing, unsupported
from modelbuild.base.mentions import LOCKING, mention, mention_builder, phrase
from modelbuild.check.metrics import Tolerances
from modelbuild.graph import Graph, Value
from modelbuild.graph.batches import bind_batch
from modelbuild.graph.files import read_graph, write_graph
from modelbuild.graph.table import RANDOM
from modelbuild.quantize.accuracy_control import AccuracyControl, SwitchedBuilder, may_miss, with_margin
from modelbuild.quantize.fallback import Unresolvable
from modelbuild.quantize.fallback.transformers import transformer_nodes
from modelbuild.quantize.given_ranges import from_spans, with_input_ranges, without_range
from modelbuild.quantize.pipeline import Lowered, Quantizer
from modelbuild.quantize.pixel_range import PixelRange
from modelbuild.quantize.placement import check_names, named_nodes
from modelbuild.quantize.qdq import Unbounded
from modelbuild.quantize.range_file import read_ranges
from modelbuild.quantize.samples import Samples
from modelbuild.quantize.statistics import RELOCK, Statistics, Trial
from modelbuild.quantize.tensor_statistics import StatisticsByName
from modelbuild.quantize.tuning.biases import correct_biases
from modelbuild.quantize.tuning.outcome import UNTUNED, Tuning
from modelbuild.quantize.tuning.search import FEWEST_SAMPLES, Search, samples_to_fit
from modelbuild.targets.protocol import target_named

_CALIBRATE = f"Give the model {mention('calibration')}, a few inputs like those that it will see."
_SAMPLES = phrase(keywords=_CALIBRATE, flags=_CALIBRATE, keys=f"Give the model a {mention('ranges')}.")
_FLOAT_TARGETS = f"{mention_builder('NetDef')} or {mention_builder('Onnx')}"
_IN_FLOAT = phrase(keywords=_FLOAT_TARGETS, flags=_FLOAT_TARGETS, keys="`runtime: cpu` and `quantize: 0`")
_ELSEWHERE = f"Cut the model before that part with {mention('outputs')}, or run it in float with {_IN_FLOAT}."
_UNTRIED = f"the lock has no trial of this target with these limits. {LOCKING} finds what it needs to meet them."
_OUTDATED = (
    f"the lock's bias corrections were measured for another quantization, and are left out. {LOCKING} renews them."
)
_TRIAL_SAMPLES = 8  # the same that the check takes from the calibration
_TOO_FEW = (
    f"not tuned to meet the tolerance, which takes {_TRIAL_SAMPLES + FEWEST_SAMPLES} calibration samples or more."
)


def preload(target: str) -> None:
    target_named(target)


def run(*, qdq: Path, **quantizing: Any) -> list[str]:
    """`quantizing` are the fields of `Quantization`."""
    quantized, notes = Quantization(**quantizing).outcome()
    write_graph(quantized, qdq)
    return notes


@dataclass
class Quantization:
    """One model for one target. It may be quantized several times, with different layers in float."""

    fused: Path
    target: str
    options: Mapping[str, Any]
    statistics: Path | None = None
    ranges: Path | None = None
    input_ranges: Mapping[str, Sequence[float]] | None = None
    default_input_range: Sequence[float] | None = None  # for the inputs that have no range from anywhere else
    float_layers: Sequence[str] | None = None
    preprocess: Mapping[str, Any] | None = None
    calibration: Sequence[Path] = ()  # for accuracy control, unless a lock has its outcome
    limits: Mapping[str, float] = field(default_factory=dict)  # that the user gave the check

    def __post_init__(self) -> None:
        self._runtime = target_named(self.target)
        assert self._runtime.quantization is not None
        self._configured = self._runtime.spec.configure(self.options)
        self._config = self._runtime.quantization(self._configured)
        if self.float_layers and not self._config.can_mix:
            hint = f"Cut the model with {mention('outputs')} instead."
            raise ModelError(f"{self.target} has no float kernels for {mention('float_layers')}. {hint}")
        self._unused: Graph | None = read_graph(self.fused)  # quantizing changes a graph, so each is used once
        self._last: tuple[tuple[Sequence[str], Tuning], Graph] | None = None
        self._last_lowered: tuple[tuple[Sequence[str], bool], Lowered] | None = None
        self._lacks_samples = False
        has_transformer = self._config.can_mix and bool(transformer_nodes(self._unused))
        self._is_always_tried = self._config.always_controls_accuracy or has_transformer
        self._expected_noise = math.inf
        self._refusal = f"{self.target} cannot run this model in {self._configured.precision}"
        self._notes: list[str] = []  # on the last graph that was quantized

    def outcome(self) -> tuple[Graph, list[str]]:
        """Returns the QDQ graph, with whatever it needs to meet its limits, and notes."""
        trial = (self.trial() if self.calibration else self._locked_trial()) if self.statistics else None
        layers, tuning = (trial.float_layers, trial.tuning) if trial else ([], UNTUNED)
        qdq = self._quantized(layers, tuning)
        qdq.metadata.float_layers = layers
        is_current = trial.limits == self.limits if trial else not (self.statistics and self._is_always_tried)
        notes = {
            _UNTRIED: not is_current,
            _OUTDATED: not correct_biases(qdq, tuning.biases),
            _TOO_FEW: self._lacks_samples,
            f"tuned, to meet the tolerance: {', '.join(tuning.methods())}": tuning != UNTUNED,
            f"in float, to meet the tolerance: {listing(layers)}": layers,
        }
        return qdq, self._notes + [note for note, applies in notes.items() if applies]

    def trial(self) -> Trial | None:
        """Tries the model on the samples, unless nothing suggests that it will miss its limits."""
        precision = self._configured.precision
        tolerances = Tolerances.of(precision, with_margin({**precision.limits, **self.limits}))
        if not (self._is_always_tried or self._is_doubtful(tolerances.limits)):
            return None
        from modelbuild.check.quick import quick_check  # which few builds need

        graph = bind_batch(read_graph(self.fused))
        stream = iter(Samples(self.calibration, graph, self.preprocess))
        samples = list(islice(stream, _TRIAL_SAMPLES))
        control = AccuracyControl(graph, samples, quick_check(graph, samples, tolerances))
        trial = Trial(self.target, self.options, self.limits, [])
        if any(node.op_type in RANDOM for node in graph) or control.is_accurate(self._quantized([])):
            return trial

        tuning, tuned = self._tuned(graph, stream, control)
        if not self._config.can_mix or (tuning != UNTUNED and control.is_accurate(tuned)):
            return trial._replace(tuning=tuning)
        unbiased = replace(tuning, biases={})  # which were measured with no layer in float
        switched = self._lowered([], tuning.extra_operators).qdq(unbiased, SwitchedBuilder)
        layers = control.float_layers(switched, lambda layers: self._quantized(layers, unbiased))
        return trial._replace(float_layers=layers, tuning=unbiased if layers else tuning)

    def _tuned(self, graph: Graph, others: Iterator[Arrays], control: AccuracyControl) -> tuple[Tuning, Graph]:
        """Tunes on samples that neither `control` nor the check sees. Returns the better QDQ graph, with its tuning."""
        quick = self._quantized([])
        if transformer_nodes(graph):  # its outliers must not be clipped, and its layers can return to float
            return UNTUNED, quick
        samples = list(islice(others, samples_to_fit(graph)))
        if len(samples) < FEWEST_SAMPLES:
            self._lacks_samples = True
            return UNTUNED, quick
        tuning = Search(graph, samples, partial(self._lowered, [])).tuned()
        tuned = self._quantized([], tuning)
        correct_biases(tuned, tuning.biases)
        self._last = None
        is_better = control.noise(tuned) < control.noise(quick) or control.is_accurate(tuned)
        return (tuning, tuned) if is_better else (UNTUNED, quick)

    def _is_doubtful(self, limits: Mapping[str, float]) -> bool:
        if self._runtime.spec.wider:  # which is the better cure, and the check names it
            return False
        return may_miss(limits, self._quantized([]), self._expected_noise)

    def _locked_trial(self) -> Trial | None:
        """Returns the lock's trial of this target, with these limits if it has one. Later releases may add options."""
        assert self._statistics is not None
        trials = [trial for trial in self._statistics.trials if trial.target == self.target]
        fitting = [trial for trial in trials if trial.options.items() <= self.options.items()]
        return max(fitting, key=lambda trial: (trial.limits == self.limits, len(trial.float_layers)), default=None)

    @cached_property
    def _statistics(self) -> Statistics | None:
        return Statistics.read(self.statistics) if self.statistics else None

    def _quantized(self, layers: Sequence[str], tuning: Tuning = UNTUNED) -> Graph:
        """Returns the QDQ graph with these layers in float, beside the user's. Its biases are not yet tuned."""
        if self._last is None or self._last[0] != (layers, tuning):
            lowered = self._lowered(layers, tuning.extra_operators)
            try:
                self._last = (layers, tuning), lowered.qdq(tuning)
            except Unbounded as unbounded:
                values = unbounded.values
                lacking = [] if self.statistics else [value for value in values if value.label in lowered.measurable]
                raise (_lacking(lacking, self.ranges) if lacking else _unmeasurable(values, self._refusal)) from None
        return self._last[1]

    def _lowered(self, layers: Sequence[str], extra_operators: bool) -> Lowered:
        if self._last_lowered is None or self._last_lowered[0] != (layers, extra_operators):
            self._last_lowered = (layers, extra_operators), self._lower(layers, extra_operators)
        return self._last_lowered[1]

    def _lower(self, layers: Sequence[str], extra_operators: bool) -> Lowered:
        graph, self._unused, self._notes = self._unused or read_graph(self.fused), None, []
        measured = bind_batch(graph)
        if not self._runtime.spec.dynamic_batch(self._configured):
            graph = measured
        known = self._known(graph, measured)
        check_names(graph, self.float_layers or ())
        if lost := [name for name in layers if not named_nodes(graph, [name])]:
            raise ModelError(f"the lock keeps {listing(lost)} in float, but the model has no such layer. {RELOCK}")

        def lower(graph: Graph) -> Graph:
            return self._runtime.legalize(graph, self._configured)

        quantizer = Quantizer(self._config, lower, [*(self.float_layers or ()), *layers], extra_operators)
        if self._statistics:  # a range file has no statistics for single channels
            known = quantizer.equalise(graph, known, self._statistics.samples)
            self._expected_noise = quantizer.expected_noise
        try:
            lowered = quantizer.lowered(graph, known, strict=self.ranges is not None)
        except Unresolvable as unresolvable:
            raise unsupported(self._refusal, unresolvable.faults, _ELSEWHERE) from None
        if left := lowered.left_in_float:
            names = listing(dict.fromkeys(fault.node for node in left for fault in node.faults("")))
            self._notes.append(f"in float, for want of a range: {names}. {'' if self.statistics else _SAMPLES}".strip())
        return lowered

    def _known(self, graph: Graph, measured: Graph) -> StatisticsByName:
        """Gathers the ranges that are given. `measured` is the graph as calibration ran it, with a fixed batch."""
        trained = graph.metadata.trained_ranges
        known = from_spans(graph, {**trained, **(read_ranges(self.ranges) if self.ranges else {})})
        if self._statistics:
            known = self._statistics.by_name(measured, unclipped=self._config.fineness > 1)
        known = with_input_ranges(graph, known, self.input_ranges or {})
        if (default := self.default_input_range) and (assumed := without_range(graph, known)):
            known = with_input_ranges(graph, known, dict.fromkeys(assumed, default))
            hint = f"Set {mention('input_ranges')}."
            self._notes.append(f"{listing(assumed)} has no range, so {default} is assumed. {hint}")
        if (pixels := PixelRange.of(graph, self.preprocess)) and pixels.name in known:
            pixels.require_held_by(*known[pixels.name].span, measured=bool(self.statistics) and not self.input_ranges)
        if not (self.statistics or self.ranges or trained or any(node.op_type == "FakeQuantize" for node in graph)):
            needs = f"{self._configured.precision} needs the range of each tensor"
            raise ModelError(f"{needs}, and this model has none of its own. {_SAMPLES}")
        return known


def _unmeasurable(values: Sequence[Value], refusal: str) -> ModelError:
    """For tensors that the target's rewrites invented, whose names mean nothing to the user."""
    reason = "the operator takes several steps here, and no finite range follows for a tensor between them"
    faults = [fault for value in values if value.producer is not None for fault in value.producer.faults(reason)]
    return unsupported(refusal, faults, _ELSEWHERE)


def _lacking(values: Sequence[Value], ranges: Path | None) -> ModelError:
    names = listing(value.label for value in values)
    has_input = any(value.producer is None for value in values)
    inputs = f" An input's range can be given in {mention('input_ranges')}." if has_input else ""
    if ranges:
        return ModelError(f"the range file {ranges} lacks {names}. Add a line of name@@min,max for each.{inputs}")
    return ModelError(f"the model is quantized only in part, and has no range for {names}. {_SAMPLES}{inputs}")
