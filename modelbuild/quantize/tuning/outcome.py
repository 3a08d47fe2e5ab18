"""What tuning found, as a lock stores it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self


@dataclass(frozen=True)
class Tuning:
    """By default it changes nothing. Entries that do not fit the graph, as after an upgrade, are not applied."""

    gates: bool = False  # whether HardSwish is written as a product with a gate
    feedback: Mapping[str, str] = field(default_factory=dict)  # by layer: see `rounding.Feedback`
    ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)  # by tensor: the share of each end that is kept
    biases: Mapping[str, Sequence[int]] = field(default_factory=dict)  # by fingerprint: steps to add to each channel

    def to_json(self) -> dict[str, Any]:
        return {name: entry for name, entry in asdict(self).items() if entry}

    @classmethod
    def from_json(cls, stored: Any) -> Self:
        """Raises a `ValueError` for what `to_json` cannot have written."""
        match {**asdict(cls()), **stored} if isinstance(stored, dict) else None:
            case {"gates": bool(gates), "feedback": dict(feedback), "ranges": dict(ranges), "biases": dict(biases)} if (
                all(isinstance(text, str) for text in feedback.values())
                and _are_lists(ranges, lambda share: isinstance(share, float) and 0 < share <= 1)
                and all(len(shares) == 2 for shares in ranges.values())
                and _are_lists(biases, lambda steps: isinstance(steps, int) and abs(steps) <= MOST_BIAS_STEPS)
            ):
                return cls(gates, feedback, ranges, biases)
        raise ValueError(stored)

    def methods(self) -> list[str]:
        """Names the methods that are in use."""
        names = ("gated activations", "adaptive rounding", "narrower ranges", "measured bias correction")
        return [name for name, entry in zip(names, vars(self).values(), strict=True) if entry]


MOST_BIAS_STEPS = 2**28  # which the accumulator has room for
UNTUNED = Tuning()


def _are_lists(entries: Mapping[str, Any], is_valid: Callable[[Any], bool]) -> bool:
    return all(isinstance(entry, list) and all(map(is_valid, entry)) for entry in entries.values())
