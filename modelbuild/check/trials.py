"""Running a reference on samples: step by step where there is state, and in a batch where the batch is dynamic."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from modelbuild.base import progress
from modelbuild.base.arrays import Array, Arrays
from modelbuild.base.errors import ModelError
from modelbuild.base.limits import MAX_CHECKED_ELEMENTS
from modelbuild.base.mentions import mention
from modelbuild.base.parallel import in_parallel
from modelbuild.check.excitation import declared_distributions, exciting_trials
from modelbuild.check.expected import Expected, ReferenceCall, Trial, write_trials
from modelbuild.check.near_ties import downstream
from modelbuild.check.parts import parts_of
from modelbuild.check.random_inputs import Distributions, sampled_inputs
from modelbuild.check.references.choice import Compute, ReferenceModel
from modelbuild.check.references.core import values_by_name
from modelbuild.check.references.quantized import Allowance
from modelbuild.graph import Graph, Value
from modelbuild.graph.batches import has_dynamic_batch
from modelbuild.graph.dynamic_range import quantizes_at_run_time
from modelbuild.graph.shapes import at_batch, shown
from modelbuild.graph.table import RANDOM
from modelbuild.spec.precision import FP16, FP32, INT8_WEIGHTS, UINT8, Precision
from modelbuild.spec.source import source_spec

_FIRST_CALLS = 8
_LEAST_DIFFERENCE = 0.25  # between samples, relative to the spread of their values
_LEAST_STEPS = 4
_BATCH = 3


def expect(
    source_model: ReferenceModel,
    samples: Iterable[Arrays] | None,
    origin: str,
    path: Path,
    *,
    declared: Distributions | None = None,
    qdq: Graph | None = None,
) -> Expected:
    """Writes the right outputs for some samples, which came from the option `origin`, and are read more than once.

    With no samples the inputs are random, and `declared` is what is known of them. `qdq` is then the graph that a
    uint8 artifact was written from.
    """
    graph = source_model.graph
    _require_checkable(graph)
    random, parts = random_values(graph), parts_of(graph)
    is_quantized = any(node.op_type == "FakeQuantize" for node in graph)
    allowance = Allowance(graph, qdq) if qdq is not None and not is_quantized else None

    def trials(compute: Compute) -> Iterable[Trial]:
        if samples:
            return _trials(graph, compute, samples)

        def run(drawn: list[Arrays]) -> list[Trial]:
            made = _trials(graph, allowance.added_to(compute) if allowance else compute, drawn)
            return [Trial(batch, list(calls)) for batch, calls in islice(made, 1 if qdq is not None else None)]

        return exciting_trials(
            graph,
            declared or declared_distributions(graph),
            parts.probabilities,
            run,
            quantized=is_quantized or qdq is not None,
        )

    counts, basis = source_model.run([v.label for v in graph.fetches], lambda run: write_trials(path, trials(run)))
    variable = {*graph.feeds, *downstream(graph, {node for value in graph.feeds for node in value.consumers})}
    expected = Expected(
        path=path,
        basis=basis,
        samples=origin if samples else "random",
        counts=counts,
        random_outputs=[value.label for value in graph.fetches if value in random],
        precision=UINT8,
        channels_last=graph.metadata.channels_last,
        dynamic_range=quantizes_at_run_time(graph),
        constant_outputs=[value.label for value in graph.fetches if value not in variable],
    )
    first = list(islice(expected.calls(), _FIRST_CALLS))
    expected = replace(
        expected,
        precision=UINT8 if is_quantized else _float_precision(source_model, first[0].results, expected.dynamic_range),
        samples_differ=any(_differ([call.feeds[value.label] for call in first]) for value in sampled_inputs(graph)),
        quantizing_errors=allowance.least_errors([call.feeds for call in first]) if allowance else None,
    )
    expected.seal(parts)
    return expected


def _differ(tensors: Sequence[Array]) -> bool:
    # Frames of one video may not, and their outputs then differ by no more than rounding does.
    values = np.array(tensors, np.float32)
    return bool(values.var(axis=0).mean() > _LEAST_DIFFERENCE**2 * values.var())


def _require_checkable(graph: Graph) -> None:
    for name, value in values_by_name(graph).items():
        if abs(value.size) > MAX_CHECKED_ELEMENTS:
            raise ModelError(
                f"the tensor {name!r} of {shown(value.dims)} is past the check's limit of {MAX_CHECKED_ELEMENTS:,} "
                f"elements. Give smaller sizes in {mention('inputs')}, or build with {mention('check', False)}."
            )


def random_values(graph: Graph) -> set[Value]:
    """Returns the values that depend on a random number, drawn in this step or an earlier one."""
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


def _float_precision(source_model: ReferenceModel, results: Arrays, dynamic_range: bool) -> Precision:
    metadata = source_model.graph.metadata
    in_float = metadata.frontend and source_spec(metadata.frontend).dequantizes_weights
    if dynamic_range and not in_float:
        return INT8_WEIGHTS
    gives_half = any(result.dtype == np.float16 for result in results.values())
    return FP16 if gives_half or (source_model.sources and metadata.rounds_to_half) else FP32


def _trials(graph: Graph, compute: Compute, samples: Iterable[Arrays]) -> Iterator[Trial]:
    """Yields a trial for each batch size. The calls are made as they are asked for."""
    first = list(islice(samples, _LEAST_STEPS + _BATCH))
    if graph.state and len(first) < _LEAST_STEPS:
        samples = first = list(islice(cycle(first), _LEAST_STEPS))
    yield Trial(1, _calls(graph, compute, progress.track(samples, "running the source model", "samples"), 1))
    if has_dynamic_batch(graph):
        batches = [_batched(graph, first, start) for start in range(_LEAST_STEPS if graph.state else 1)]
        yield Trial(_BATCH, _calls(graph, compute, batches, _BATCH))


def _calls(graph: Graph, compute: Compute, samples: Iterable[Arrays], batch: int) -> Iterator[ReferenceCall]:
    """Yields the calls in the order of the samples. State starts from the first sample's, or from zero."""
    if not (graph.state or random_values(graph)):  # no run depends on the one before
        yield from in_parallel(lambda feeds: ReferenceCall(feeds, compute(feeds)), samples)
        return
    zeros = {v.label: np.zeros(at_batch(v.dims, batch), v.element) for v in graph.feeds if v.label in graph.state}
    state: Arrays = {}
    for sample in samples:
        feeds = zeros | sample | state
        results = compute(feeds)
        state = {fed: results[made].astype(zeros[fed].dtype) for fed, made in graph.state.items()}
        yield ReferenceCall(feeds, results)


def _batched(graph: Graph, samples: Sequence[Arrays], first: int) -> Arrays:
    def joined(value: Value) -> Array:
        if value.size > 0:
            return samples[first][value.label]
        # A sample that comes round again is rotated, since equal rows would hide a mix-up of rows.
        turns = (divmod(row, len(samples)) for row in range(first, first + _BATCH))
        rows = [np.roll(samples[index][value.label], lap) for lap, index in turns]
        return np.concatenate(rows, value.dims.index(min(value.dims)))

    return {value.label: joined(value) for value in graph.feeds if value.label not in graph.state}
