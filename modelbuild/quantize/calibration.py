"""Running the float graph on the samples, and measuring its tensors."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from modelbuild.base.arrays import Array, Arrays
from modelbuild.base.errors import ModelError
from modelbuild.graph import Graph, Node, Value
from modelbuild.graph.files import serialized
from modelbuild.lowering.quantization_config import WEIGHTED
from modelbuild.quantize.elementwise import is_elementwise
from modelbuild.quantize.observers import Observer
from modelbuild.quantize.range_propagation import RangePropagation, unmeasured
from modelbuild.quantize.samples import Samples
from modelbuild.quantize.statistics import Measurement, measured_values
from modelbuild.quantize.tensor_statistics import TensorStatistics
from modelbuild.runtime.session import Session


def calibrate(graph: Graph, samples: Samples, method: str | float) -> dict[Value, Measurement]:
    """Returns the statistics of each measured tensor. `method` is "mse", "minmax" or a percentile."""
    observers = {value: Observer(value) for value in measured_values(graph)}
    runner = _Runner(graph, list(observers))
    for index, tensors in enumerate(runner.run(samples, "ranges")):
        for value, observer in observers.items():
            observer.add(tensors[value])
        _require_numbers(graph, tensors, index)
    if method == "minmax":
        return {value: Measurement.of(value, observer.extremes()) for value, observer in observers.items()}

    unclipped = _peaks(graph) | {value for value, observer in observers.items() if not observer.is_finite}
    clipped = {value: observer for value, observer in observers.items() if value not in unclipped}
    if binned := {v: observer for v, observer in clipped.items() if method != "mse" or observer.can_afford_clipping}:
        for tensors in runner.run(samples, "histograms"):
            for value, observer in binned.items():
                observer.add_to_histogram(tensors[value])
    if method == "mse":
        chosen = _least_expected_error(graph, observers)
        return {value: Measurement.of(value, entry, observers[value].extremes()) for value, entry in chosen.items()}
    return {
        value: Measurement.of(value, observer.percentile(float(method)) if value in clipped else observer.extremes())
        for value, observer in observers.items()
    }


def _require_numbers(graph: Graph, tensors: Mapping[Value, Array], index: int) -> None:
    # A NaN is no fault where the model drops it again, as a Where that guards a division does.
    spoilt = [value for value in graph.fetches if np.isnan(tensors[value]).any()]
    if spoilt:
        first = next(value for value in (*measured_values(graph), *spoilt) if np.isnan(tensors[value]).any())
        raise ModelError(
            f"the tensor {first.label!r} is NaN on calibration sample {index}, and so is the output "
            f"{spoilt[0].label!r}. Check that the samples are prepared as the model expects, or cut the model there."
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


class _Runner:
    """The graph in onnxruntime. State that a sample lacks is carried over from the sample before."""

    def __init__(self, graph: Graph, wanted: Sequence[Value]) -> None:
        self._graph = graph
        self._outputs = list(
            dict.fromkeys([*graph.fetches, *(value for value in wanted if value.producer is not None)])
        )
        self._session = Session(b"".join(serialized(graph, notes=False, exposed=self._outputs)))

    def run(self, samples: Samples, purpose: str) -> Iterator[dict[Value, Array]]:
        inputs = {value.label: value for value in self._graph.feeds}
        state = {name: np.zeros(inputs[name].dims, inputs[name].element) for name in self._graph.state}
        for index, sample in enumerate(_with_progress(samples, purpose)):
            feeds = state | sample
            try:
                results = self._session.run(feeds)
            except ModelError as error:
                raise ModelError(f"calibration sample {index} failed: {error}") from error
            state = {read: results[written].reshape(inputs[read].dims) for read, written in self._graph.state.items()}
            fed = {inputs[name]: array for name, array in feeds.items()}
            yield fed | {value: results[value.label] for value in self._outputs}


def _with_progress(samples: Samples, purpose: str) -> Iterable[Arrays]:
    if not sys.stderr.isatty():
        return samples
    from rich.console import Console
    from rich.progress import track

    return track(samples, f"Calibrating {purpose}", len(samples), console=Console(stderr=True), transient=True)
