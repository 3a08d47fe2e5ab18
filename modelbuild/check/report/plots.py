"""Where the marks of the page's plots go. A position is a percentage, from the left or from the top."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from modelbuild.check.report.comparison import Candidate

_MOST_TICKS = 5
_MARGIN = 0.1  # of the sizes' span, on either side
_BEST_SQNR = 100  # decibels; beyond that there is only float32's own rounding
_LEAST_ERROR = 1e-8  # below float32's rounding; an exact layer is drawn here
_MOST_VERTICES = 120
_MARKED_LAYERS = 2
_LETTER_WIDTH, _LETTER_HEIGHT = 5, 8  # on a narrow screen


class Axis(NamedTuple):
    start: float  # the value at the left, or at the top
    end: float
    labels: Mapping[int, str]

    def at(self, value: float) -> float:
        return round(min(max(100 * (value - self.start) / (self.end - self.start), 0.0), 100.0), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return [(self.at(value), label) for value, label in self.labels.items()]


class Mark(NamedTuple):
    x: float
    y: float
    of: Any  # the candidate or the layer


class TradeOff(NamedTuple):
    """Size against accuracy."""

    x: Axis
    y: Axis
    marks: Sequence[Mark]
    labels: Sequence[Mark]


class Line(NamedTuple):
    candidate: Candidate
    vertices: Sequence[Mark]
    marks: Sequence[Mark]  # its worst layers


class ByLayer(NamedTuple):
    y: Axis
    lines: Sequence[Line]
    labels: Sequence[Mark]
    depth: int  # the number of the source's layers that any line passes through


SQNR = Axis(_BEST_SQNR, 0, {sqnr: f"{sqnr} dB" for sqnr in range(0, _BEST_SQNR, 20)} | {_BEST_SQNR: f"≥ {_BEST_SQNR}"})
AGREEMENT = Axis(100, 0, {share: f"{share}%" for share in range(0, 101, 25)})


def size_axis(candidates: Iterable[Candidate]) -> Axis:
    """Returns an axis in powers of two of the source's size, which holds the source, half of it and each artifact."""
    powers = [0, -1, *(math.log2(candidate.relative_size) for candidate in candidates)]
    margin = _MARGIN * (max(powers) - min(powers))
    low, high = min(powers) - margin, max(powers) + margin
    step = math.ceil((high - low) / _MOST_TICKS)
    shown = [power for power in range(math.ceil(low), math.floor(high) + 1) if power % step == 0]
    return Axis(low, high, {power: f"{2**power:,.{max(-2 - power, 0)}%}" for power in shown})


def trade_off(candidates: Sequence[Candidate], x: Axis) -> TradeOff:
    """Plots the SQNR or, where every output is integers and so has none, the share of them that are right."""
    y, key, scale = SQNR, "sqnr", 1
    accuracies = [candidate.survey["accuracy"] for candidate in candidates]
    if all(each["sqnr"] is None for each in accuracies) and any(each["agreement"] is not None for each in accuracies):
        y, key, scale = AGREEMENT, "agreement", 100
    marks = [
        Mark(x.at(math.log2(candidate.relative_size)), y.at(scale * accuracy[key]), candidate)
        for candidate, accuracy in zip(candidates, accuracies, strict=True)
        if accuracy[key] is not None
    ]
    return TradeOff(x, y, marks, _shared_labels(marks))


def by_layer(candidates: Sequence[Candidate]) -> ByLayer | None:
    traced = [(candidate, layers) for candidate in candidates if (layers := candidate.layers)]
    if not traced:
        return None
    positions = sorted({layer["position"] for _, layers in traced for layer in layers})
    ranks = {position: rank for rank, position in enumerate(positions)}
    x, y = Axis(-0.5, len(ranks) - 0.5, {}), _error_axis([_power(layer) for _, layers in traced for layer in layers])

    def mark(layer: Mapping[str, Any]) -> Mark:
        return Mark(x.at(ranks[layer["position"]]), y.at(_power(layer)), layer)

    lines = [
        Line(candidate, _thinned(list(map(mark, layers))), list(map(mark, candidate.worst_layers(_MARKED_LAYERS))))
        for candidate, layers in traced
    ]
    return ByLayer(y, lines, _spread([Mark(100, line.vertices[-1].y, line.candidate) for line in lines]), len(ranks))


def _power(layer: Mapping[str, Any]) -> float:
    return math.log10(max(layer["error"], _LEAST_ERROR))


def _error_axis(powers: Sequence[float]) -> Axis:
    low = math.floor(min(powers))
    high = max(math.ceil(max(powers)), low + 1)
    step = math.ceil((high - low) / _MOST_TICKS)
    high += (low - high) % step
    return Axis(high, low, {power: f"1e{power}" if power else "1" for power in range(low, high + 1, step)})


def _thinned(vertices: Sequence[Mark]) -> list[Mark]:
    """Keeps the worst layer of each narrow column, so that a deep model's line is short and loses no spike."""
    columns = groupby(vertices, key=lambda vertex: vertex.x * _MOST_VERTICES // 100)
    return [min(column, key=lambda vertex: vertex.y) for _, column in columns]


def _shared_labels(marks: Sequence[Mark]) -> list[Mark]:
    """Joins the labels that would overlap. Each is of a list of candidates, from left to right."""
    labels: list[Mark] = []
    for mark in sorted(marks, key=lambda mark: mark.x):
        label = mark._replace(of=[mark.of])
        while other := next((other for other in labels if _overlap(label, other)), None):
            labels.remove(other)
            joined = [*other.of, *label.of]
            centre = (other.x * len(other.of) + label.x * len(label.of)) / len(joined)
            label = Mark(round(centre, 1), max(other.y, label.y), joined)
        labels.append(label)
    return labels


def _overlap(one: Mark, other: Mark) -> bool:
    reach = _LETTER_WIDTH * (len(one.of) + len(other.of)) / 2
    return abs(one.x - other.x) < reach and abs(one.y - other.y) < 1.5 * _LETTER_HEIGHT  # a mark's height too


def _spread(labels: Sequence[Mark]) -> list[Mark]:
    """Moves labels apart vertically, keeping their order and keeping them beside the plot."""
    gap = min(_LETTER_HEIGHT * 0.8, 100 / len(labels))
    spread, least = [], 0.0
    for rank, label in enumerate(sorted(labels, key=lambda label: label.y)):
        y = min(max(label.y, least), 100 - gap * (len(labels) - 1 - rank))
        spread.append(label._replace(y=round(y, 1)))
        least = y + gap
    return spread
