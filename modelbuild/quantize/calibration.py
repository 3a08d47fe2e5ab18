"""Running the float graph on the samples, and measuring its tensors."""

import sys
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from modelbuild.base.arrays import Array, Arrays
from modelbuild.base.errors import ModelError
from modelbuild.graph import Graph, Node, Value
from modelbuild.lowering.quantization_config import WEIGHTED
from modelbuild.quantize.elementwise import is_elementwise
from modelbuild.quantize.fallback.transformers import transformer_nodes
from modelbuild.quantize.observers import Observer
from modelbuild.quantize.range_propagation import RangePropagation, unmeasured
from modelbuild.quantize.running import Runner
from modelbuild.quantize.samples import Samples
from modelbuild.quantize.statistics import Measurement, measured_values
from modelbuild.quantize.tensor_statistics import TensorStatistics


def calibrate(graph: Graph, samples: Samples, method: str | float) -> dict[Value, Measurement]:
    """Returns the statistics of each measured tensor. `method` is "mse", "minmax" or a percentile."""
    observers = {value: Observer(value) for value in measured_values(graph)}
    runner = Runner(graph, observers)
    _observe(runner, samples, observers)
    if method == "minmax":
        return {value: Measurement.of(value, observer.extremes()) for value, observer in observers.items()}

    unclipped = _peaks(graph) | {value for value, observer in observers.items() if not observer.is_finite}
    if method == "mse":  # a transformer's rare, large values are no noise: its attention depends on them
        unclipped.update(value for node in transformer_nodes(graph) for value in node.results)
    clipped = {value: observer for value, observer in observers.items() if value not in unclipped}
    if binned := {v: observer for v, observer in clipped.items() if method != "mse" or observer.can_afford_clipping}:
        for _, value, tensor in _tensors(runner, samples, "histograms"):
            if value in binned:
                binned[value].add_to_histogram(tensor)
    if method == "mse":
        chosen = _least_expected_error(graph, observers)
        return {value: Measurement.of(value, entry, observers[value].extremes()) for value, entry in chosen.items()}
    return {
        value: Measurement.of(value, observer.percentile(float(method)) if value in clipped else observer.extremes())
        for value, observer in observers.items()
    }


def _observe(runner: Runner, samples: Samples, observers: Mapping[Value, Observer]) -> None:
    """Makes the first pass. A NaN is no fault where the model drops it, as a Where that guards a division does."""
    first_nans: dict[int, Value] = {}
    for index, value, tensor in _tensors(runner, samples, "ranges"):
        if observer := observers.get(value):
            observer.add(tensor)
        if not (observer and observer.is_finite) and np.isnan(tensor).any():
            first = first_nans.setdefault(index, value)
            if value.is_graph_output():
                raise ModelError(
                    f"the tensor {first.label!r} is NaN on calibration sample {index}, and so is the output "
                    f"{value.label!r}. Check that the samples are prepared as the model expects, "
                    "or cut the model there."
                )


def _peaks(graph: Graph) -> set[Value]:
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
    seen = observer.least_error()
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


def _tensors(runner: Runner, samples: Samples, purpose: str) -> Iterator[tuple[int, Value, Array]]:
    """Yields each tensor on each sample, with that sample's number."""
    runner.reset()
    for index, sample in enumerate(_with_progress(samples, purpose)):
        try:
            yield from ((index, value, tensor) for value, tensor in runner.run(sample))
        except ModelError as error:
            raise ModelError(f"calibration sample {index} failed: {error}") from error


def _with_progress(samples: Samples, purpose: str) -> Iterable[Arrays]:
    if not sys.stderr.isatty():
        return samples
    from rich.console import Console
    from rich.progress import track

    return track(samples, f"Calibrating {purpose}", len(samples), console=Console(stderr=True), transient=True)
