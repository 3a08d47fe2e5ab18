"""Running the float graph on the samples, and measuring its tensors."""

import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import TypeAlias

import numpy as np

from modelbuild.base import progress
from modelbuild.base.arrays import Array, Arrays
from modelbuild.base.errors import ModelError
from modelbuild.base.parallel import in_parallel
from modelbuild.graph import Graph, Node, Value
from modelbuild.lowering.quantization_config import WEIGHTED
from modelbuild.quantize.elementwise import is_elementwise
from modelbuild.quantize.fallback.transformers import transformer_nodes
from modelbuild.quantize.observers import Moments, Observer
from modelbuild.quantize.range_propagation import RangePropagation, unmeasured
from modelbuild.quantize.running import Runner
from modelbuild.quantize.samples import Samples
from modelbuild.quantize.statistics import Measurement, measured_values
from modelbuild.quantize.tensor_statistics import TensorStatistics

# Consecutive samples, each with its number and a function that reads it.
_Batch: TypeAlias = Sequence[tuple[int, Callable[[], Arrays]]]

_BATCH_VALUES = 8 << 20  # in the tensors of one batch
_LARGEST_BATCH = 32
_FEWEST_BATCHES = 8  # to share among the cores


def calibrate(graph: Graph, samples: Samples, method: str | float) -> dict[Value, Measurement]:
    """Returns the statistics of each measured tensor. `method` is "mse", "minmax" or a percentile."""
    unclipped = searched_for_peaks(graph)
    if method == "mse":  # a transformer's rare, large values are no noise: its attention depends on them
        unclipped.update(graph.feeds, (value for node in transformer_nodes(graph) for value in node.results))
    count = len(samples)
    observers = {v: Observer(v, count, "minmax" if v in unclipped else method) for v in measured_values(graph)}
    _observe(graph, samples, observers)
    if method != "mse":
        return {value: Measurement.of(value, observer.clipped()) for value, observer in observers.items()}
    chosen = _least_expected_error(graph, observers)
    return {value: Measurement.of(value, entry, observers[value].extremes()) for value, entry in chosen.items()}


def _observe(graph: Graph, samples: Samples, observers: Mapping[Value, Observer]) -> None:
    """Measures batches on every core. Neither the batches nor the order in which they are added depend on the cores."""
    fitting = _BATCH_VALUES // (1 + sum(value.size for value in observers))
    size = max(1, min(fitting, _LARGEST_BATCH, math.ceil(len(samples) / _FEWEST_BATCHES)))
    numbered = enumerate(samples.readers())
    batches = iter(lambda: list(islice(numbered, size)), [])
    with progress.task("measuring ranges", "samples", len(samples)) as advance:
        measure = partial(_measure, Runner(graph, observers, optimized=True), observers, advance)
        for measured in map(measure, batches) if graph.state else in_parallel(measure, batches):
            for observer, moments in measured:
                observer.add(moments)


def _measure(
    runner: Runner, observers: Mapping[Value, Observer], advance: Callable[[int], None], batch: _Batch
) -> list[tuple[Observer, Moments]]:
    """Runs a batch. A NaN is no fault where the model drops it, as a Where that guards a division does."""
    samples = {index: read() for index, read in batch}
    seeds = list(map(_seed, samples.values()))
    *earlier, last = (_tensors(runner, *numbered) for numbered in samples.items())
    measured, first_nans = [], dict[int, Value]()
    for results in zip(*map(list, earlier), last, strict=True):  # a large model's sole sample is never held whole
        value, tensors = results[0][0], [tensor for _, tensor in results]
        if observer := observers.get(value):
            measured.append((observer, moments := observer.measure(tensors, seeds)))
            if moments.is_finite:
                continue
        for index in (index for index, tensor in zip(samples, tensors, strict=True) if np.isnan(tensor).any()):
            first = first_nans.setdefault(index, value)
            if value.is_graph_output():
                raise ModelError(
                    f"the tensor {first.label!r} is NaN on calibration sample {index}, and so is the output "
                    f"{value.label!r}. Check that the samples are prepared as the model expects, "
                    "or cut the model there."
                )
    advance(len(batch))
    return measured


def _seed(sample: Arrays) -> int:
    """Returns a number that follows from the sample alone, and not from its place among the others."""
    return sum(zlib.crc32(array.tobytes()) for array in sample.values())


def _tensors(runner: Runner, index: int, sample: Arrays) -> Iterator[tuple[Value, Array]]:
    try:
        yield from runner.run(sample)
    except ModelError as error:
        raise ModelError(f"calibration sample {index} failed: {error}") from error


def searched_for_peaks(graph: Graph) -> set[Value]:
    """Finds the tensors in which an ArgMax or ArgMin looks for the rarest value, which clipping would lose."""
    searched: set[Value] = set()
    for node in reversed(list(iter(graph))):
        if node.op_type in ("ArgMax", "ArgMin") or not searched.isdisjoint(node.results):
            searched.update(() if node.op_type in WEIGHTED else node.operands)
    return searched


def _least_expected_error(graph: Graph, observers: dict[Value, Observer]) -> dict[Value, TensorStatistics]:
    """Returns ranges with room for inputs beyond the samples, but none for values that a tensor cannot take."""
    known = RangePropagation()
    for value in graph.feeds:
        known[value] = observers[value].as_input() if value in observers else unmeasured(value)
    for node in graph:
        tight = known.tight(node)
        for value, possible in zip(node.results, tight or known.loose(node), strict=True):
            observer = observers.get(value)
            known[value] = _of_result(node, observer, possible, is_tight=bool(tight)) if observer else possible
    return {value: known[value] for value in observers}


def _of_result(node: Node, observer: Observer, possible: TensorStatistics, *, is_tight: bool) -> TensorStatistics:
    """Chooses a result's range. `possible` is what follows from the operands, which have their headroom already."""
    seen = observer.clipped()
    if not observer.is_finite:
        return seen
    possible = possible.pooled(seen.dims)
    if is_tight and possible.is_bounded and (is_elementwise(node) or node.op_type == "Softmax"):
        likely = possible
    else:
        likely = observer.with_headroom(seen, possible)
        if node.op_type not in WEIGHTED:  # whose possible range is only an estimate
            likely = likely.within(possible.low, possible.high)
    return TensorStatistics(
        np.minimum(likely.low, seen.low), np.maximum(likely.high, seen.high), seen.mean, seen.deviation
    )
