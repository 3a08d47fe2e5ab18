"""Running a reference on samples: step by step where there is state, and in a batch where the batch is free."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from modelbuild.arrays import Array, Arrays
from modelbuild.check.expected import Call, Expected, Trial, write_trials
from modelbuild.check.random_inputs import DISTRIBUTIONS, random_samples
from modelbuild.check.references.choice import Compute, Original
from modelbuild.check.references.core import values_by_name
from modelbuild.check.references.onnx import rounds_to_half
from modelbuild.errors import ModelError
from modelbuild.graph import Graph, Value
from modelbuild.graph.batches import has_free_batch
from modelbuild.graph.shapes import at_batch, shown
from modelbuild.graph.table import RANDOM
from modelbuild.limits import MAX_CHECKED_ELEMENTS

_RANDOM_SAMPLES = 2
_LEAST_STEPS = 4
_BATCH = 3


def expect(original: Original, samples: Iterable[Arrays] | None, origin: str, path: Path) -> Expected:
    """Write the right outputs for some samples, which came from the option `origin`, or else for random inputs.

    `samples` is passed over more than once.
    """
    graph = original.graph
    _require_checkable(graph)
    random = random_values(graph)
    counts, basis = original.consult(
        [value.label for value in graph.fetches],
        lambda run: write_trials(path, _trials(graph, run, samples) if samples else _random_trials(graph, run)),
    )
    expected = Expected(
        path=path,
        basis=basis,
        samples=origin if samples else "random",
        counts=counts,
        random_outputs=[value.label for value in graph.fetches if value in random],
        precision="fp32",
        channels_last=graph.facts.get("format") == "tensorflow",
    )
    expected = replace(expected, precision=_precision(original, next(expected.calls()).results))
    expected.seal()
    return expected


def _require_checkable(graph: Graph) -> None:
    for name, value in values_by_name(graph).items():
        if abs(value.size) > MAX_CHECKED_ELEMENTS:
            raise ModelError(
                f"the tensor {name!r} of {shown(value.dims)} is past the check's limit of {MAX_CHECKED_ELEMENTS:,} "
                "elements. Give smaller sizes in `inputs`, or build with check=False."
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
            attempts.append([Trial(batch, list(calls)) for batch, calls in _trials(graph, compute, samples)])
        except ModelError as error:
            if distribution is DISTRIBUTIONS[-1] and not attempts:
                raise ModelError(f"{error} The inputs were random; `samples` gives real ones.") from None
        if attempts and not _undefined(attempts[-1]):
            break
    return min(attempts, key=_undefined)


def _undefined(trials: Sequence[Trial]) -> int:
    results = (result for trial in trials for call in trial.calls for result in call.results.values())
    return sum(int((~np.isfinite(result)).sum()) for result in results)


def _trials(graph: Graph, compute: Compute, samples: Iterable[Arrays]) -> Iterator[Trial]:
    """The calls are made as they are asked for."""
    first = list(islice(samples, _LEAST_STEPS + _BATCH))
    if graph.state and len(first) < _LEAST_STEPS:
        samples = first = list(islice(cycle(first), _LEAST_STEPS))
    yield Trial(1, _calls(graph, compute, samples, 1))
    if has_free_batch(graph):
        batches = [_batched(graph, first, start) for start in range(_LEAST_STEPS if graph.state else 1)]
        yield Trial(_BATCH, _calls(graph, compute, batches, _BATCH))


def _calls(graph: Graph, compute: Compute, samples: Iterable[Arrays], batch: int) -> Iterator[Call]:
    """State starts from the first sample's, or from zero."""
    zeros = {v.label: np.zeros(at_batch(v.dims, batch), v.element) for v in graph.feeds if v.label in graph.state}
    state: Arrays = {}
    for sample in samples:
        feeds = zeros | sample | state
        results = compute(feeds)
        state = {fed: results[made].astype(zeros[fed].dtype) for fed, made in graph.state.items()}
        yield Call(feeds, results)


def _batched(graph: Graph, samples: Sequence[Arrays], first: int) -> Arrays:
    def joined(value: Value) -> Array:
        if value.size > 0:
            return samples[first][value.label]
        # A sample that comes round again is rotated, since equal rows would hide a mix-up of rows.
        turns = (divmod(row, len(samples)) for row in range(first, first + _BATCH))
        rows = [np.roll(samples[index][value.label], lap) for lap, index in turns]
        return np.concatenate(rows, value.dims.index(min(value.dims)))

    return {value.label: joined(value) for value in graph.feeds if value.label not in graph.state}
