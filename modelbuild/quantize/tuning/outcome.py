"""What tuning found, as a lock stores it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import Any, Self

from modelbuild.base.frozen import frozen

MOST_BIAS_STEPS = 2**28  # which the accumulator has room for


@frozen
class Tuning:
    """By default it changes nothing. Entries that do not fit the graph, as after an upgrade, are not applied."""

    extra_operators: bool = False  # whether equalisation adds gates, and every product that helps
    feedback: Mapping[str, str] = field(default_factory=dict)  # by layer: see `rounding.Feedback`
    ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)  # by tensor: the share of each end that is kept
    biases: Mapping[str, Sequence[int]] = field(default_factory=dict)  # by fingerprint: steps to add to each channel

    def to_json(self) -> dict[str, Any]:
        return {name: entry for name, entry in vars(self).items() if entry}

    @classmethod
    def from_json(cls, stored: Any) -> Self:
        """Raises a `ValueError` for what `to_json` cannot have written."""
        if not isinstance(stored, dict):
            raise ValueError(stored)
        tuning = cls(**{name: stored[name] for name in vars(cls()) if name in stored})
        if not (
            isinstance(tuning.extra_operators, bool)
            and _all_are(tuning.feedback, lambda text: isinstance(text, str))
            and _all_are(tuning.ranges, lambda shares: _is_list(shares, float, 2**-8, 1) and len(shares) == 2)
            and _all_are(tuning.biases, lambda steps: _is_list(steps, int, -MOST_BIAS_STEPS, MOST_BIAS_STEPS))
        ):
            raise ValueError(stored)
        return tuning

    def methods(self) -> list[str]:
        """Names the methods that are in use."""
        names = ("operators for equalisation", "adaptive rounding", "narrower ranges", "measured bias correction")
        return [name for name, entry in zip(names, vars(self).values(), strict=True) if entry]


UNTUNED = Tuning()


def _all_are(entries: object, is_valid: Callable[[Any], bool]) -> bool:
    return isinstance(entries, dict) and all(map(is_valid, entries.values()))


def _is_list(numbers: object, kind: type[float], low: float, high: float) -> bool:
    return isinstance(numbers, list) and all(isinstance(number, kind) and low <= number <= high for number in numbers)
