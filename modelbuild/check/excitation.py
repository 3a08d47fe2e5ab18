"""Choosing random inputs that excite a model: ones on which it is defined, and that move its outputs."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array, Arrays
from modelbuild.base.errors import ModelError
from modelbuild.base.mentions import mention
from modelbuild.check import input_ranges
from modelbuild.check.expected import ReferenceCall, Trial
from modelbuild.check.random_inputs import (
    Around,
    Between,
    Distribution,
    Distributions,
    Integers,
    random_samples,
    sampled_inputs,
)
from modelbuild.graph import Graph, Value
from modelbuild.quantize.pixel_range import PixelRange
from modelbuild.quantize.range_file import bare_name

_POSITIVE = (Between(0.01, 1), Between(1, 2))  # for roots, logarithms and quotients
_REALS = (Around(), *_POSITIVE, Between(0, 255), Around(0, 16))  # the last two are for raw pixels and for features
_NARROWER_INTEGERS = (Integers(0, 15), Integers(0, 1), Integers(1, 2))
_ENOUGH_MOVEMENT = 0.05  # of an output's magnitude
_BETTER = 2  # times the movement, for which a less usual distribution is preferred
_SATURATED = 0.16  # p * (1 - p) at a probability of 0.8
_POOL = 6  # times as many samples as are needed, to choose the most telling
_FEWEST_SAMPLES, _MOST_SAMPLES, _FEWEST_STEPS = 2, 8, 4
_AFFORDABLE_ELEMENTS = 30_000_000  # computed for all the samples together
_ELEMENTS_PER_NODE = 5_000  # that take a simulator as long as one more node does


def declared_distributions(
    graph: Graph,
    preprocess: Mapping[str, Any] | None = None,
    ranges: Mapping[str, Sequence[float]] | None = None,
    qdq: Graph | None = None,
) -> Distributions:
    """Collects what is known of the inputs' ranges: from the options, else from the graph, else from its QDQ form."""
    known = {v.label: input_ranges.certain(v) for v in (sampled_inputs(qdq) if qdq is not None else ())}
    pixels, given = PixelRange.of(graph, preprocess), {bare_name(name): ends for name, ends in (ranges or {}).items()}
    found: dict[str, Distribution] = {}
    for value in sampled_inputs(graph):
        own = input_ranges.certain(value) or known.get(value.label)
        is_real = value.is_float and not isinstance(own, Integers)
        if ends := given.get(bare_name(value.label)):
            own = Between(ends[0], ends[1]) if is_real else _integers_within(ends, own, value)
        elif pixels and is_real and pixels.low < pixels.high:
            own = Between(pixels.low, pixels.high)
        if own:
            found[value.label] = own
    return found


def _integers_within(ends: Sequence[float], own: Distribution | None, value: Value) -> Integers:
    """A declared range may be wider than the table that the input indexes, or than its type."""
    kind = np.iinfo(value.element if value.element.kind in "iu" else np.int32)
    least, most = (own.low, own.high) if isinstance(own, Integers) else (int(kind.min), min(int(kind.max), 2**62))
    low = min(max(math.ceil(ends[0]), least), most)
    return Integers(low, min(max(math.floor(ends[1]), low), most))


def exciting_trials(
    graph: Graph,
    declared: Distributions,
    probabilities: Arrays,
    run: Callable[[list[Arrays]], list[Trial]],
    *,
    quantized: bool,
) -> list[Trial]:
    """Runs the model on one distribution after another, until it is defined on one and some output moves."""
    best: tuple[Distributions, list[Trial]] | None = None
    fewest_undefined, most_movement, failure, tried = np.inf, 0.0, None, []
    count, pending = _sample_count(graph), list(_candidates(graph, declared))
    while pending:
        if (distributions := pending.pop(0)) in tried:
            continue
        tried.append(distributions)
        try:
            trials = run(list(islice(random_samples(graph, distributions), count)))
        except ModelError as error:
            failure = error
            continue
        results = [call.results for call in trials[0].calls]
        if any(results[0][name].shape != mask.shape for name, mask in probabilities.items()):
            return trials  # the frontend has another shape than the source, which the check will report
        undefined = sum(map(_undefined, results))
        movement = max(_movement([each[name] for each in results], probabilities[name]) for name in results[0])
        if undefined < fewest_undefined or (undefined == fewest_undefined and movement > _BETTER * most_movement):
            best, fewest_undefined, most_movement = (distributions, trials), undefined, movement
        if not fewest_undefined:
            if most_movement >= _ENOUGH_MOVEMENT:
                break
            # Only movement is lacking, which wider inputs are likelier to bring.
            pending.sort(key=lambda candidate: any(each in _POSITIVE for each in candidate.values()))
    if not best:
        raise ModelError(f"{failure} The inputs were random; {mention('samples')} gives real ones.")
    distributions, trials = best
    doubts = [
        _doubt(c.results[name][mask]) for c in trials[0].calls for name, mask in probabilities.items() if mask.any()
    ]
    middle = len(doubts) // 2  # np.median would import numpy.ma, which is slow
    is_faint = quantized or np.sort(doubts or [1])[[middle, ~middle]].mean() < _SATURATED
    if is_faint and count > _FEWEST_SAMPLES and not graph.state:
        with suppress(ModelError):
            pool = list(run(list(islice(random_samples(graph, distributions), _POOL * count)))[0].calls)
            return run([pool[index].feeds for index in _most_telling(pool, probabilities)[:count]])
    return trials


def _most_telling(calls: Sequence[ReferenceCall], probabilities: Arrays) -> list[int]:
    """Ranks calls by how little their outputs hide: the least saturated, and the farthest from a few steps of uint8."""
    merits = np.zeros(len(calls))
    for name, mask in probabilities.items():
        tensors = [np.nan_to_num(call.results[name].astype(np.float64), posinf=0, neginf=0) for call in calls]
        merit = np.array([_doubt(tensor[mask]) if mask.any() else np.linalg.norm(tensor) for tensor in tensors])
        merits += merit / (merit.max() or 1)
    return sorted(range(len(calls)), key=lambda index: (_undefined(calls[index].results), -merits[index]))


def _undefined(results: Arrays) -> int:
    return sum(int((~np.isfinite(tensor)).sum()) for tensor in results.values())


def _doubt(probabilities: Array) -> float:
    """Measures how unsure the model is, since a probability near 0 or 1 hides any error in its logit."""
    return float(np.nan_to_num(probabilities * (1 - probabilities.astype(np.float32))).max())


def _candidates(graph: Graph, declared: Distributions) -> Iterator[Distributions]:
    """Yields the likeliest distributions first. Declared ones are never changed."""
    unknown = [value for value in sampled_inputs(graph) if value.label not in declared]
    reals, integers = (
        [value for value in unknown if input_ranges.holds_integers(value) == kind] for kind in (False, True)
    )

    def each(values: Sequence[Value], distribution: Distribution) -> dict[str, Distribution]:
        return {value.label: distribution for value in values}

    fitted: Distributions = {value.label: input_ranges.from_first_layers(graph, value) or _REALS[0] for value in reals}
    guessed = {value.label: input_ranges.likely_integers(value) for value in integers}
    for chosen in (fitted, *(each(reals, distribution) for distribution in _REALS)):
        yield {**declared, **chosen, **guessed}
        for narrower in _NARROWER_INTEGERS:
            masks = {name: guess for name, guess in guessed.items() if guess.high < narrower.high and not narrower.low}
            yield {**declared, **chosen, **each(integers, narrower), **masks}


def _sample_count(graph: Graph) -> int:
    # A large model gets few samples, so that its check stays short.
    cost = sum(_ELEMENTS_PER_NODE + abs(node.result.size) + sum(abs(v.size) for v in node.operands) for node in graph)
    fewest = _FEWEST_STEPS if graph.state else _FEWEST_SAMPLES
    return min(max(_AFFORDABLE_ELEMENTS // max(cost, 1), fewest), _MOST_SAMPLES)


def _movement(results: Sequence[Array], probabilities: Array) -> float:
    """Measures how far an output moves from sample to sample. A saturated probability shows it in its logarithm."""
    values = np.array(results, np.float64)
    values[~np.isfinite(values)] = 0
    if probabilities.all():
        values = np.log(np.clip(values, np.finfo(np.float32).tiny, None))
    power = np.square(values).mean() if values.size else 0
    return float(np.sqrt(values.var(axis=0).mean() / power)) if power else 0.0
