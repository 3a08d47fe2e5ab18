"""Running the float graph on the samples, and measuring its tensors."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import islice
from typing import TypeAlias

import numpy as np

from modelbuild.base import progress
from modelbuild.base.arrays import Array, Arrays
from modelbuild.base.errors import ModelError
from modelbuild.graph import Graph, Node, Value
from modelbuild.lowering.quantization_config import WEIGHTED
from modelbuild.quantize.elementwise import is_elementwise
from modelbuild.quantize.fallback.transformers import transformer_nodes
from modelbuild.quantize.observers import Moments, Observer
from modelbuild.quantize.range_propagation import RangePropagation, unmeasured
from modelbuild.quantize.running import Runner
from modelbuild.quantize.samples import Samples
from modelbuild.quantize.samples.collection import Deferred
from modelbuild.quantize.statistics import Measurement, measured_values
from modelbuild.quantize.tensor_statistics import TensorStatistics

_Batch: TypeAlias = Sequence[tuple[int, Deferred]]  # consecutive samples, each with its number

_BATCH_INPUT_VALUES = 1 << 20  # a few batches are read ahead for each thread
_LARGEST_BATCH = 32
_FEWEST_BATCHES = 16  # to share among the cores
_HELD_OF_EACH, _HELD_IN_ALL = 192 << 10, 16 << 20  # values of the tensors that a thread has yet to measure
_MOSTLY_PYTHON = 1 << 18  # values in a tensor. Two threads that measure fewer mostly wait for Python's lock
_ONE_AT_A_TIME = threading.Lock()


def calibrate(graph: Graph, samples: Samples, method: str | float) -> dict[Value, Measurement]:
    """Returns the statistics of each measured tensor. `method` is "mse", "minmax" or a percentile."""
    unclipped = searched_for_peaks(graph)
    if method == "mse":  # a transformer's rare, large values are no noise: its attention depends on them
        unclipped.update(graph.feeds, (value for node in transformer_nodes(graph) for value in node.results))
    count, observers = len(samples), dict[Value, Observer]()
    for value in measured_values(graph):
        observers[value] = Observer(value, count, "minmax" if value in unclipped else method, observers)
    _observe(graph, samples, observers)
    if method != "mse":
        return {value: Measurement.of(value, observer.clipped()) for value, observer in observers.items()}
    chosen = _least_expected_error(graph, observers)
    return {value: Measurement.of(value, entry, observers[value].extremes()) for value, entry in chosen.items()}


def _observe(graph: Graph, samples: Samples, observers: Mapping[Value, Observer]) -> None:
    """Measures batches on every core. Neither the batches nor the order in which they are added depend on the cores."""
    fitting = _BATCH_INPUT_VALUES // sum((value.size for value in graph.feeds), 1)
    size = max(1, min(fitting, _LARGEST_BATCH, math.ceil(len(samples) / _FEWEST_BATCHES)))
    numbered = enumerate(samples.deferred())
    batches = iter(lambda: list(islice(numbered, size)), [])
    with progress.task("measuring ranges", "samples", len(samples)) as advance:
        runner = Runner(graph, observers, optimized=True)
        for measured in runner.map(partial(_measure, runner, observers, advance), batches):
            for observer, moments in measured.items():
                observer.add(moments)


def _measure(
    runner: Runner, observers: Mapping[Value, Observer], advance: Callable[[int], None], batch: _Batch
) -> dict[Observer, Moments]:
    """Runs a batch. A small tensor is held back for several samples, since each look at it has a fixed cost."""
    most_held = min(_HELD_OF_EACH, _HELD_IN_ALL // max(len(observers), 1))
    held: defaultdict[Observer, list[Array]] = defaultdict(list)
    latest: dict[Observer, Moments] = {}
    measured: dict[Observer, Moments] = {}
    seeds: list[int] = []

    def look_at(observer: Observer, tensor: Array) -> None:
        held[observer].append(tensor)
        if (len(held[observer]) + 1) * tensor.size > most_held or len(seeds) == len(batch):
            tensors = held.pop(observer)
            latest[observer] = new = observer.measure(tensors, seeds[-len(tensors) :], latest)
            measured[observer] = measured[observer].merged(new) if observer in measured else new

    for index, sample in batch:
        seeds.append(sample.seed)
        for stretch in _stretches(runner, index, sample.read()):
            is_small = sum(value.size for value in stretch) < _MOSTLY_PYTHON * len(stretch)
            with _ONE_AT_A_TIME if is_small else nullcontext():
                for value in filter(observers.__contains__, list(stretch)):
                    look_at(observers[value], stretch.pop(value))
        advance(1)
    return measured


def _stretches(runner: Runner, index: int, sample: Arrays) -> Iterator[dict[Value, Array]]:
    """Runs a sample. A NaN is no fault where the model drops it, as a Where that guards a division does."""
    feeds = runner.state | sample
    try:
        for stretch in runner.by_stretch(feeds):
            if value := next((v for v in stretch if v.is_graph_output() and np.isnan(stretch[v]).any()), None):
                break
            yield stretch
        else:
            return
    except ModelError as error:
        raise ModelError(f"calibration sample {index} failed: {error}") from error
    first = next((earlier for earlier, tensor in runner.run(feeds) if np.isnan(tensor).any()), value)
    raise ModelError(
        f"the tensor {first.label!r} is NaN on calibration sample {index}, and so is the output {value.label!r}. "
        "Check that the samples are prepared as the model expects, or cut the model there."
    )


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
