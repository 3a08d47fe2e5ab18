"""Fitting each method of tuning to samples, and keeping those that lower the noise at the outputs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from modelbuild.base import progress
from modelbuild.base.arrays import Array, Arrays
from modelbuild.base.errors import ModelError
from modelbuild.graph import Graph, Value
from modelbuild.quantize.accuracy_control import Outputs, noise_of, outputs_of
from modelbuild.quantize.calibration import searched_for_peaks
from modelbuild.quantize.exact import average, ratio
from modelbuild.quantize.pipeline import Lowered
from modelbuild.quantize.qdq import Unbounded
from modelbuild.quantize.running import Runner
from modelbuild.quantize.tuning.biases import correct_biases, measure_biases
from modelbuild.quantize.tuning.outcome import UNTUNED, Tuning
from modelbuild.quantize.tuning.ranges import Histogram
from modelbuild.quantize.tuning.rounding import Correlations, keyed_layers

FEWEST_SAMPLES, _MOST_SAMPLES = 4, 32
_MOST_BYTES = 128 << 20  # of the largest tensor on all samples, since bias correction holds them at once
_CAUTIONS = (256, 64, 16, 4)  # clipping errs one way over whole regions, and so does more harm than its size suggests
_MUST_SAVE, _OPERATORS_MUST_SAVE = 1.02, 1.1  # factors of noise. Less may be chance, and operators cost time


def samples_to_fit(graph: Graph) -> int:
    """Returns how many samples tuning can use."""
    largest = max(value.size * value.element.itemsize for value in graph.values())
    return min(max(_MOST_BYTES // max(largest, 1), FEWEST_SAMPLES), _MOST_SAMPLES)


class Search:
    """Tunes the float `graph`, which `lowered` prepares for quantizing, with extra operators or without."""

    def __init__(self, graph: Graph, samples: Sequence[Arrays], lowered: Callable[[bool], Lowered]) -> None:
        self._samples, self._lowered = samples, lowered
        self._wanted = outputs_of(Runner(graph), samples)
        self._best, self._least = UNTUNED, self._noise(UNTUNED)

    def tuned(self) -> Tuning:
        with suppress(ModelError, Unbounded):  # the target may refuse them
            self._try(Tuning(extra_operators=True), _OPERATORS_MUST_SAVE)
        lowered = self._lowered(self._best.extra_operators)
        correlations, histograms = self._observed(lowered)
        self._try(replace(self._best, feedback={key: each.feedback().text() for key, each in correlations.items()}))
        for caution in progress.track(_CAUTIONS, "searching for ranges", "trials"):
            shares = {name: histogram.best_shares(caution) for name, histogram in histograms.items()}
            self._try(replace(self._best, ranges={name: kept for name, kept in shares.items() if min(kept) < 1}))
        self._try(replace(self._best, biases=measure_biases(lowered, lowered.qdq(self._best), self._samples)))
        return self._best

    def _try(self, tuning: Tuning, must_save: float = _MUST_SAVE) -> None:
        """Keeps a tuning that is better on the typical sample. A sum would follow the luck of the worst one."""
        noise = self._noise(tuning)
        share = average(ratio(noise, noise + self._least, 1 / 2)).item()
        if share * (1 + must_save) < 1:
            self._best, self._least = tuning, noise

    def _noise(self, tuning: Tuning) -> Array:
        """Returns the noise on each sample."""
        qdq = self._lowered(tuning.extra_operators).qdq(tuning)
        correct_biases(qdq, tuning.biases)
        got = outputs_of(Runner(qdq), self._samples)
        return np.array([noise_of(_only(got, at), _only(self._wanted, at)) for at in range(len(self._samples))])

    def _observed(self, lowered: Lowered) -> tuple[dict[str, Correlations], dict[str, Histogram]]:
        """Runs the float graph, and gathers what rounding and ranges are fitted to."""
        graph, stats = lowered.graph, lowered.stats
        layers = {key: layer for key, layer in keyed_layers(graph) if layer.node in lowered.uint8}
        correlations = {key: Correlations(layer, stats[layer.input]) for key, layer in layers.items()}
        histograms = {value: Histogram(stats[value], lowered.config.steps) for value in _clippable(lowered)}
        observers: dict[Value, list[Correlations | Histogram]] = {value: [each] for value, each in histograms.items()}
        for key, layer in layers.items():
            observers.setdefault(layer.input, []).append(correlations[key])
        runner = Runner(graph, observers)
        for sample in progress.track(self._samples, "measuring the layers' inputs", "samples"):
            for value, tensor in runner.run(sample):
                for observer in observers.get(value, ()):
                    observer.add(tensor)
        return correlations, {value.label: histogram for value, histogram in histograms.items()}


def _only(outputs: Outputs, sample: int) -> Outputs:
    return {name: [tensors[sample]] for name, tensors in outputs.items()}


def _clippable(lowered: Lowered) -> Iterator[Value]:
    """Yields the quantized tensors inside the model whose names a lock can rely on."""
    whole = {*lowered.graph.fetches, *searched_for_peaks(lowered.graph)}
    for value in (value for node in lowered.graph for value in node.results):
        is_quantized = value.is_float and not lowered.uint8.isdisjoint([value.producer, *value.consumers])
        if is_quantized and not value.is_anonymous and value not in whole and lowered.stats[value].is_bounded:
            yield value
