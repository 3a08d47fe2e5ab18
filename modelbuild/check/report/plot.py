"""Where the marks go in a plot of error by layer. The template draws them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

_LEAST_ERROR = 1e-8  # below float32's rounding; an exact layer is drawn here
_MOST_TICKS = 6


class Plot(NamedTuple):
    """Positions are percentages from the left and from the top, on a logarithmic scale."""

    points: list[tuple[float, float]]
    ticks: list[tuple[str, float]]


def plot(errors: Sequence[float]) -> Plot:
    powers = [math.log10(max(error, _LEAST_ERROR)) for error in errors]
    low = math.floor(min(powers))
    high = max(math.ceil(max(powers)), low + 1)
    step = math.ceil((high - low) / _MOST_TICKS)
    low -= (low - high) % step

    def height(power: float) -> float:
        return round(100 * (high - power) / (high - low), 2)

    return Plot(
        [(round(100 * (index + 0.5) / len(powers), 2), height(power)) for index, power in enumerate(powers)],
        [(f"1e{power}" if power else "1", height(power)) for power in range(high, low - 1, -step)],
    )
