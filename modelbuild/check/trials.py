"""Running a reference on samples: step by step where there is state, and in a batch where the batch is free."""

from collections.abc import Sequence
from itertools import cycle, islice

import numpy as np

from modelbuild.arrays import Array, Arrays
from modelbuild.check.expected import Call, Expected, Trial
from modelbuild.check.random_inputs import DISTRIBUTIONS, random_samples
from modelbuild.check.references.choice import Compute, Original
from modelbuild.check.references.onnx import rounds_to_half
from modelbuild.errors import ModelError
from modelbuild.graph import Graph, Value
from modelbuild.graph.batches import has_free_batch
from modelbuild.graph.shapes import at_batch
from modelbuild.graph.table import RANDOM

_RANDOM_SAMPLES = 2
_LEAST_STEPS = 4
_BATCH = 3


def expect(original: Original, samples: Sequence[Arrays], origin: str) -> Expected:
    """The right outputs for some samples, which came from the option `origin`, or with none for random inputs."""
    graph = original.graph
    random = random_values(graph)
    trials, basis = original.consult(
        [value.label for value in graph.fetches],
        lambda compute: _trials(graph, compute, samples) if samples else _random_trials(graph, compute),
    )
    return Expected(
        basis=basis,
        samples=origin if samples else "random",
        trials=trials,
        random_outputs=[value.label for value in graph.fetches if value in random],
        precision=_precision(original, trials[0].calls[0].results),
        channels_last=graph.facts.get("format") == "tensorflow",
    )


def random_values(graph: Graph) -> set[Value]:
    """The values that depend on a random number, drawn in this step or an earlier one."""
    ports = {value.label: value for value in (*graph.feeds, *graph.fetches)}
    found: set[Value] = set()
    while True:
        for node in graph:
            if node.op_type in RANDOM or not found.isdisjoint(node.operands):
                found.update(node.results)
        carried = {ports[fed] for fed, made in graph.state.items() if ports[made] in found}
        if carried <= found:
            return found
        found |= carried


def _precision(original: Original, results: Arrays) -> str:
    if any(node.op_type == "FakeQuantize" for node in original.graph):
        return "uint8"
    is_onnx = original.sources and original.graph.facts["format"] == "onnx"
    gives_half = any(result.dtype == np.float16 for result in results.values())
    return "fp16" if gives_half or (is_onnx and rounds_to_half(original.sources[0])) else "fp32"


def _random_trials(graph: Graph, compute: Compute) -> list[Trial]:
    """With the first distribution on which the model is defined, or else the one that comes nearest."""
    attempts = []
    for distribution in DISTRIBUTIONS:
        samples = list(islice(random_samples(graph, distribution), _LEAST_STEPS if graph.state else _RANDOM_SAMPLES))
        try:
            attempts.append(_trials(graph, compute, samples))
        except ModelError as error:
            if distribution is DISTRIBUTIONS[-1] and not attempts:
                raise ModelError(f"{error} The inputs were random; `samples` gives real ones.") from None
        if attempts and not _undefined(attempts[-1]):
            break
    return min(attempts, key=_undefined)


def _undefined(trials: Sequence[Trial]) -> int:
    results = (result for trial in trials for call in trial.calls for result in call.results.values())
    return sum(int((~np.isfinite(result)).sum()) for result in results)


def _trials(graph: Graph, compute: Compute, samples: Sequence[Arrays]) -> list[Trial]:
    if graph.state:
        samples = list(islice(cycle(samples), max(len(samples), _LEAST_STEPS)))
    trials = [_trial(graph, compute, samples, 1)]
    if has_free_batch(graph):
        batches = [_batched(graph, samples, first) for first in range(_LEAST_STEPS if graph.state else 1)]
        trials.append(_trial(graph, compute, batches, _BATCH))
    return trials


def _trial(graph: Graph, compute: Compute, samples: Sequence[Arrays], batch: int) -> Trial:
    """State starts from the first sample's, or from zero."""
    state = {
        value.label: samples[0].get(value.label, np.zeros(at_batch(value.dims, batch), value.element))
        for value in graph.feeds
        if value.label in graph.state
    }
    calls = []
    for sample in samples:
        calls.append(Call(sample | state, compute(sample | state)))
        state = {fed: calls[-1].results[made].astype(state[fed].dtype) for fed, made in graph.state.items()}
    return Trial(batch, calls)


def _batched(graph: Graph, samples: Sequence[Arrays], first: int) -> Arrays:
    def joined(value: Value) -> Array:
        if value.size > 0:
            return samples[first][value.label]
        # A sample that comes round again is rotated, since equal rows would hide a mix-up of rows.
        turns = (divmod(row, len(samples)) for row in range(first, first + _BATCH))
        rows = [np.roll(samples[index][value.label], lap) for lap, index in turns]
        return np.concatenate(rows, value.dims.index(min(value.dims)))

    return {value.label: joined(value) for value in graph.feeds if value.label not in graph.state}
