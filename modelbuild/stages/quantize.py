"""The Quantize step: the fused graph as a QDQ graph, for the kernels of one target."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array, Arrays
from modelbuild.base.errors import ModelError, listing, unsupported
from modelbuild.base.mentions import LOCKING, mention, mention_builder, phrase
from modelbuild.check.metrics import Tolerances, measure, violations
from modelbuild.check.near_ties import NearTies
from modelbuild.check.noise import unmasked
from modelbuild.graph import Graph, Value
from modelbuild.graph.batches import bind_batch
from modelbuild.graph.files import read_graph, write_graph
from modelbuild.graph.table import RANDOM
from modelbuild.quantize.accuracy_control import AccuracyControl, Outputs, SwitchedBuilder, may_miss, with_margin
from modelbuild.quantize.fallback import Unresolvable
from modelbuild.quantize.fallback.transformers import transformer_nodes
from modelbuild.quantize.pipeline import Quantizer
from modelbuild.quantize.placement import check_names, named_nodes
from modelbuild.quantize.qdq import QdqBuilder, Unbounded
from modelbuild.quantize.range_file import bare_name, read_ranges
from modelbuild.quantize.samples import Samples
from modelbuild.quantize.samples.pixel_range import PixelRange
from modelbuild.quantize.statistics import RELOCK, Statistics, Trial
from modelbuild.quantize.tensor_statistics import StatisticsByName, TensorStatistics
from modelbuild.targets.protocol import target_named

_CALIBRATE = f"Give the model {mention('calibration')}, a few inputs like those that it will see."
_SAMPLES = phrase(keywords=_CALIBRATE, flags=_CALIBRATE, keys=f"Give the model a {mention('ranges')}.")
_FLOAT_TARGETS = f"{mention_builder('NetDef')} or {mention_builder('Onnx')}"
_IN_FLOAT = phrase(keywords=_FLOAT_TARGETS, flags=_FLOAT_TARGETS, keys="`runtime: cpu` and `quantize: 0`")
_ELSEWHERE = f"Cut the model before that part with {mention('outputs')}, or run it in float with {_IN_FLOAT}."
_UNTRIED = f"the lock has no trial of this target with these limits. {LOCKING} finds what must be in float."
_TRIAL_SAMPLES = 8  # the same that the check takes from the calibration


def run(*, qdq: Path, **quantizing: Any) -> list[str]:
    """`quantizing` are the fields of `Quantization`."""
    quantization = Quantization(**quantizing)
    layers, notes = quantization.choose_float_layers()
    quantized = quantization.quantized(layers)
    quantized.metadata.float_layers = layers
    write_graph(quantized, qdq)
    return quantization.notes + notes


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
        self._last: tuple[Sequence[str], Graph] | None = None
        self._is_always_tried = self._config.always_controls_accuracy or bool(transformer_nodes(self._unused))
        self._expected_noise = math.inf
        self.notes: list[str] = []  # on the last graph that was quantized

    def choose_float_layers(self) -> tuple[Sequence[str], list[str]]:
        """Returns the layers that must be in float for accuracy, and notes on that."""
        if not (self.statistics and self._config.can_mix):
            return [], []
        trial = self.trial() if self.calibration else self._locked_trial()
        is_current = trial.limits == self.limits if trial else not self._is_always_tried
        notes = [] if is_current else [_UNTRIED]
        layers = trial.float_layers if trial else []
        return layers, notes + [f"in float, to meet the tolerance: {listing(layers)}"] * bool(layers)

    def trial(self) -> Trial | None:
        """Tries the model on the samples, unless nothing suggests that it will miss its limits."""
        precision = self._configured.precision
        tolerances = Tolerances.of(precision, with_margin({**precision.limits, **self.limits}))
        if not (self._config.can_mix and (self._is_always_tried or self._is_doubtful(tolerances.limits))):
            return None
        graph = bind_batch(read_graph(self.fused))
        samples = list(islice(Samples(self.calibration, graph, self.preprocess), _TRIAL_SAMPLES))
        control, layers = AccuracyControl(graph, samples, _judge(graph, samples, tolerances)), []
        is_random = any(node.op_type in RANDOM for node in graph)
        if not is_random and not control.is_accurate(self.quantized([])):
            layers = control.float_layers(self._quantized([], SwitchedBuilder), self.quantized)
        return Trial(self.target, self.options, self.limits, layers)

    def quantized(self, layers: Sequence[str]) -> Graph:
        """Returns the QDQ graph with these layers in float, beside the user's."""
        if self._last is None or self._last[0] != layers:
            self._last = layers, self._quantized(layers, QdqBuilder)
        return self._last[1]

    def _is_doubtful(self, limits: Mapping[str, float]) -> bool:
        if self._runtime.spec.wider:  # which is the better cure, and the check names it
            return False
        self.quantized([])
        return may_miss(limits, self._expected_noise)

    def _locked_trial(self) -> Trial | None:
        """Returns the lock's trial of this target, with these limits if it has one. Later releases may add options."""
        assert self._statistics is not None
        trials = [trial for trial in self._statistics.trials if trial.target == self.target]
        fitting = [trial for trial in trials if trial.options.items() <= self.options.items()]
        return max(fitting, key=lambda trial: (trial.limits == self.limits, len(trial.float_layers)), default=None)

    @cached_property
    def _statistics(self) -> Statistics | None:
        return Statistics.read(self.statistics) if self.statistics else None

    def _quantized(self, layers: Sequence[str], builder: type[QdqBuilder]) -> Graph:
        graph, self._unused, self.notes = self._unused or read_graph(self.fused), None, []
        measured = bind_batch(graph)
        if not self._runtime.spec.dynamic_batch(self._configured):
            graph = measured
        known = self._known(graph, measured)
        check_names(graph, self.float_layers or ())
        if lost := [name for name in layers if not named_nodes(graph, [name])]:
            raise ModelError(f"the lock keeps {listing(lost)} in float, but the model has no such layer. {RELOCK}")

        def lower(graph: Graph) -> Graph:
            return self._runtime.legalize(graph, self._configured)

        quantizer = Quantizer(self._config, lower, [*(self.float_layers or ()), *layers], builder)
        if self._statistics:  # a range file has no statistics for single channels
            known = quantizer.equalise(graph, known, self._statistics.samples)
            self._expected_noise = quantizer.expected_noise
        measurable = {value.label for value in graph.values()}
        refusal = f"{self.target} cannot run this model in {self._configured.precision}"
        try:
            quantized, left = quantizer.quantize(graph, known, strict=self.ranges is not None)
        except Unbounded as unbounded:
            lacking = [] if self.statistics else [value for value in unbounded.values if value.label in measurable]
            raise (_lacking(lacking, self.ranges) if lacking else _unmeasurable(unbounded.values, refusal)) from None
        except Unresolvable as unresolvable:
            raise unsupported(refusal, unresolvable.faults, _ELSEWHERE) from None
        if left:
            names = listing(dict.fromkeys(fault.node for node in left for fault in node.faults("")))
            self.notes.append(f"in float, for want of a range: {names}. {'' if self.statistics else _SAMPLES}".strip())
        return quantized

    def _known(self, graph: Graph, measured: Graph) -> StatisticsByName:
        """Gathers the ranges that are given. `measured` is the graph as calibration ran it, with a fixed batch."""
        trained = graph.metadata.trained_ranges
        known = _spans(graph, {**trained, **(read_ranges(self.ranges) if self.ranges else {})})
        if self._statistics:
            known = self._statistics.by_name(measured, unclipped=self._config.fineness > 1)
        known = _with_input_ranges(graph, known, self.input_ranges or {})
        if (default := self.default_input_range) and (assumed := _without_range(graph, known)):
            known = _with_input_ranges(graph, known, dict.fromkeys(assumed, default))
            hint = f"Set {mention('input_ranges')}."
            self.notes.append(f"{listing(assumed)} has no range, so {default} is assumed. {hint}")
        if (pixels := PixelRange.of(graph, self.preprocess)) and pixels.name in known:
            pixels.require_held_by(*known[pixels.name].span, measured=bool(self.statistics) and not self.input_ranges)
        if not (self.statistics or self.ranges or trained or any(node.op_type == "FakeQuantize" for node in graph)):
            needs = f"{self._configured.precision} needs the range of each tensor"
            raise ModelError(f"{needs}, and this model has none of its own. {_SAMPLES}")
        return known


def _judge(graph: Graph, samples: Sequence[Arrays], tolerances: Tolerances) -> Callable[[Outputs, Outputs], bool]:
    """Makes a test of the outputs on these samples that, like the check, excuses masks and near-ties."""
    state = {value.label: np.zeros(value.dims, value.element) for value in graph.feeds if value.label in graph.state}
    feeds = [state | sample for sample in samples]
    ties = NearTies(graph, [value.label for value in graph.fetches], feeds, tolerances.tie)
    doubts = list(map(ties.doubts, feeds))

    def holds(name: str, got: Sequence[Array], wanted: Sequence[Array]) -> bool:
        if name in ties.names:
            got = [doubt[name].excuse(*pair)[0] for doubt, *pair in zip(doubts, got, wanted, strict=True)]
        metrics = measure(got, list(map(unmasked, wanted)), channels_last=graph.metadata.channels_last)
        return not any(violations(metrics, tolerances.limits))

    return lambda got, wanted: all(holds(name, got[name], wanted[name]) for name in wanted)


def _spans(graph: Graph, spans: Mapping[str, Sequence[float]]) -> StatisticsByName:
    listed = ((value, spans.get(bare_name(value.label))) for value in graph.values())
    return {value.label: TensorStatistics.between(span[0], span[1], value.rank) for value, span in listed if span}


def _with_input_ranges(graph: Graph, known: StatisticsByName, spans: Mapping[str, Sequence[float]]) -> StatisticsByName:
    inputs = {bare_name(value.label): value for value in graph.feeds}
    if unknown := [name for name in spans if bare_name(name) not in inputs]:
        raise ModelError(f"{mention('input_ranges')} names {listing(unknown)}, but its inputs are {listing(inputs)}")
    known = dict(known)
    for name, (low, high) in spans.items():
        value = inputs[bare_name(name)]
        seen = known.get(value.label) or TensorStatistics.unknown(value.rank)
        known[value.label] = TensorStatistics.of(low, high, seen.mean, seen.deviation)
    return known


def _without_range(graph: Graph, known: StatisticsByName) -> list[str]:
    """Lists the inputs that no range is given for, and that the model does not quantize itself."""
    return [value.label for value in graph.feeds if value.label not in known and not _is_quantized_by_model(value)]


def _is_quantized_by_model(value: Value) -> bool:
    while (reader := value.sole_consumer) is not None and reader.op_type in ("Transpose", "Reshape"):
        value = reader.result
    return all(reader.op_type == "FakeQuantize" for reader in value.consumers)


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
