"""A search for narrower ranges, which clip a tensor's rarest values to round all of the others more finely."""

from collections.abc import Mapping, Sequence

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.graph import Value
from modelbuild.quantize.exact import total
from modelbuild.quantize.tensor_statistics import StatisticsByValue, TensorStatistics

_BINS = 64  # from 0 to each end of a range
_SHARES = np.arange(_BINS // 4, _BINS + 1) / _BINS  # of an end, that are tried


class Histogram:
    """Counts a tensor's values towards each end of its range."""

    def __init__(self, entry: TensorStatistics, steps: int) -> None:
        low, high = entry.span
        self._ends, self._steps = (min(low, 0), max(high, 0)), steps
        self._counts = np.zeros((2, _BINS + 1))

    def add(self, tensor: Array) -> None:
        for counts, end in zip(self._counts, self._ends, strict=True):
            if end:
                bins = np.ceil(np.nan_to_num(tensor.ravel() * (_BINS / end)).clip(0, _BINS)).astype(np.intp)
                counts[1:] += np.bincount(bins, minlength=_BINS + 1)[1:]

    def best_shares(self, caution: float) -> list[float]:
        """Returns the share of each end to keep, for the least squared error. Clipping counts `caution` times."""
        excess = np.maximum(np.arange(_BINS + 1) / _BINS - _SHARES[:, None], 0)
        low, high = self._ends
        below, above = total(self._counts[:, None] * np.square(excess), (2,))
        step = (_SHARES * high - _SHARES[:, None] * low) / self._steps
        errors = caution * (below * low * low + above.T * high * high) + total(self._counts) * np.square(step) / 12
        best = np.unravel_index(errors[::-1, ::-1].argmin(), errors.shape)  # of equals, the widest
        return [float(_SHARES[::-1][index]) for index in best]


def with_shares(stats: StatisticsByValue, shares: Mapping[str, Sequence[float]]) -> StatisticsByValue:
    """Narrows the ranges of the tensors that are named."""

    def narrowed(value: Value) -> TensorStatistics:
        (low, high), (below, above) = stats[value].span, shares[value.label]
        return stats[value].within(min(low, 0) * below, max(high, 0) * above)

    return {**stats, **{value: narrowed(value) for value in stats if value.label in shares}}
