"""Comparing a classifier's decisions, which an error that looks small beside the scores can change."""

import math
from collections.abc import Iterator

import numpy as np

from modelbuild.base.arrays import Array

_USUAL_MISSES = 0.1  # the share of clear decisions that may change
_PROBABILITY_TIE = 0.01


class Decisions:
    """Counts the rows in which the artifact chooses a class whose true score does not tie with the best."""

    def __init__(self, margin: float, *, are_probabilities: bool) -> None:
        """Takes `margin`, the width of a tie relative to the spread of a row's scores."""
        self._margin, self._are_probabilities = margin, are_probabilities
        self._rows = self._misses = 0
        self._total_spread = 0.0

    def add(self, got: Array, wanted: Array) -> None:
        if (axis := self._class_axis(wanted)) is None or not np.isfinite(wanted).all():
            return
        spreads = spread_of(wanted, axis)
        self._rows += spreads.size
        self._total_spread += float(spreads.sum())
        tie = max(self._margin * self._total_spread / self._rows, _PROBABILITY_TIE * self._are_probabilities)
        chosen = np.take_along_axis(wanted, got.argmax(axis, keepdims=True), axis)
        self._misses += int((wanted.max(axis, keepdims=True) - chosen > tie).sum())

    def problems(self) -> Iterator[str]:
        usual = _USUAL_MISSES * self._rows
        if self._misses > max(usual + 1.5 * math.sqrt(usual), 1):  # with room for chance among few rows
            yield f"the top class differs from the source's in {self._misses} of {self._rows} rows that are no tie"

    def _class_axis(self, scores: Array) -> int | None:
        # Classes lie along a softmax's axis, or along the last axis of a batch of vectors.
        axes = [axis for axis, size in enumerate(scores.shape) if size > 1]
        if self._are_probabilities:
            return next((axis for axis in reversed(axes) if np.allclose(scores.sum(axis), 1, atol=0.05)), None)
        return axes[-1] if len(axes) == 1 or (axes and scores.ndim == 2) else None


def spread_of(scores: Array, axis: int) -> Array:
    """Measures how far each row's finite scores spread, to which an offset adds nothing. Two spread by their gap."""
    finite = np.isfinite(scores)
    counted = finite | ~finite.any(axis, keepdims=True)  # a row with none is all zeros
    return np.asarray(2 * np.where(finite, scores, 0).astype(np.float64).std(axis, where=counted))
