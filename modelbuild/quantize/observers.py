"""Gathering one tensor's statistics, sample by sample, and choosing each channel's range from them."""

import math
from collections.abc import Iterator

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.graph import Value
from modelbuild.quantize.exact import along, ratio
from modelbuild.quantize.tensor_statistics import NO_RANGE, TensorStatistics

_BINS = 256
_MOST_CHANNELS = 16384
_BLOCK = 1 << 20  # values that are worked on at once, since each takes several float64 temporaries
_SMALLEST_PICTURE = 24 * 24
# Widening a range by d adds 2 * d * width / _ROUNDING to the mean squared error of rounding.
_ROUNDING = 12 * 255**2
_SHARERS = 4  # channels that bear that cost, since the widest sets the scale for the others
_ENOUGH_INPUTS = 16
_PLENTY = 2000  # independent values, past which a channel's extremes are not expected to grow
_HEADROOM = 0.2
_PRIOR_DEVIATIONS = 3


class Observer:
    """Extremes and moments on a first pass over the samples; on a second, a histogram between the extremes."""

    def __init__(self, value: Value) -> None:
        self._axis = _channel_axis(value)
        self._dims = along(self._axis, value.dims)
        channels = math.prod(self._dims)
        self._cells = value.size // channels
        self._allowance = _BINS * min(channels, _SHARERS) / _ROUNDING  # the mean excess worth clipping, in bins
        self._samples = 0
        self._low, self._high = np.full(channels, np.inf), np.full(channels, -np.inf)
        self._mean, self._squares = np.zeros(channels), np.zeros(channels)
        self._histogram: Array | None = None
        self._infinite_below = self._infinite_above = False

    @property
    def count(self) -> int:
        """Of the values seen in each channel."""
        return self._samples * self._cells

    @property
    def can_afford_clipping(self) -> bool:
        """Whether there are so many values that clipping the rarest could lower the squared error noticeably."""
        return self.count * self._allowance > 4

    @property
    def is_finite(self) -> bool:
        return not (self._infinite_below or self._infinite_above)

    def add(self, tensor: Array) -> None:
        """Takes a sample in. An infinity, as in a mask, or a NaN leaves the range open, and counts as 0 in the rest."""
        rows = self._rows(tensor)
        low, high = rows.min(1), rows.max(1)
        if not np.isfinite([low, high]).all():
            self._infinite_below |= not low.min() > -np.inf
            self._infinite_above |= not high.max() < np.inf
            rows = np.nan_to_num(rows, posinf=0, neginf=0)
            low, high = rows.min(1), rows.max(1)
        self._low, self._high = np.minimum(self._low, low), np.maximum(self._high, high)
        mean = rows.mean(1, np.float64)
        shift = mean - self._mean
        self._samples += 1
        self._mean += shift / self._samples
        centred = (block - mean[:, None] for block in _blocks(rows))
        squares = sum(np.einsum("ij,ij->i", block, block) for block in centred)
        self._squares += squares / self._cells + shift * (mean - self._mean)

    def add_to_histogram(self, tensor: Array) -> None:
        for rows in _blocks(self._rows(tensor)):
            bins = (rows - self._low[:, None]) * ratio(np.array(_BINS), self._high - self._low)[:, None]
            index = np.clip(bins, 0, _BINS - 1).astype(np.intp) + _BINS * np.arange(len(rows))[:, None]
            counts = np.bincount(index.ravel(), minlength=_BINS * len(rows)).reshape(-1, _BINS)
            self._histogram = counts if self._histogram is None else self._histogram + counts

    def extremes(self) -> TensorStatistics:
        low = np.full_like(self._low, -NO_RANGE) if self._infinite_below else self._low
        return self._stats_of(low, np.full_like(self._high, NO_RANGE) if self._infinite_above else self._high)

    def percentile(self, percent: float) -> TensorStatistics:
        """Returns the range whose ends each leave out at most `100 - percent` of the values."""
        assert self._histogram is not None
        allowed = self.count * (1 - percent / 100)
        return self._stats_of(*self._trimmed(*(counts.cumsum(1) <= allowed for counts in self._from_each_end())))

    def least_error(self) -> TensorStatistics:
        """Puts each end where moving it would save as much error in rounding as it adds in clipping."""
        if self._histogram is None:
            return self.extremes()
        beyond = (counts.cumsum(1).cumsum(1) / self.count for counts in self._from_each_end())  # mean excess, in bins
        return self._stats_of(*self._trimmed(*(excess <= self._allowance for excess in beyond)))

    def with_headroom(self, seen: TensorStatistics, possible: TensorStatistics) -> TensorStatistics:
        """Widens the range to what other inputs are likely to bring. The fewer values were seen, the more that is."""
        independent = self._samples * math.sqrt(self._cells)  # the cells of one sample have much in common
        share = _HEADROOM * max(0, math.log(_PLENTY) / math.log(independent + math.e) - 1)
        # A channel says little about itself at first, so the others speak for it, in proportion to its possible range.
        room = possible.high - possible.low if possible.is_bounded else np.ones(self._dims)
        filled = ratio(np.hypot(seen.mean, seen.deviation), room)
        filled = filled[(filled > 0) & (filled < 0.5)]  # the others are dead: all zeros, or all bias
        typical = room * np.quantile(filled, 0.75) if filled.size else 0
        doubt = _PRIOR_DEVIATIONS * typical / math.sqrt(independent * self._samples)
        below, above = (share * np.abs(end - seen.mean) + doubt for end in (seen.low, seen.high))
        return TensorStatistics(seen.low - below, seen.high + above, seen.mean, seen.deviation)

    def as_input(self) -> TensorStatistics:
        """Keeps an input's extremes, since any other range would blur the 256 levels that inputs often have,
        unless there are very few samples and they are not pixels, which have nowhere else to go.
        """
        is_picture = len(self._low) <= 4 and self._cells >= _SMALLEST_PICTURE
        share = 0 if is_picture else max(0, 1 / self._samples - 1 / _ENOUGH_INPUTS) / 2
        margin = share * (max(self._high.max(), 0) - min(self._low.min(), 0))
        return self._stats_of(self._low - margin * (self._low.min() < 0), self._high + margin)

    def _rows(self, tensor: Array) -> Array:
        return np.moveaxis(np.atleast_1d(tensor), self._axis or 0, 0).reshape(len(self._low), -1)

    def _from_each_end(self) -> tuple[Array, Array]:
        assert self._histogram is not None
        return self._histogram, self._histogram[:, ::-1]

    def _trimmed(self, below: Array, above: Array) -> tuple[Array, Array]:
        """Returns the extremes, without the bins that are marked at each end."""
        width = (self._high - self._low) / _BINS
        low = self._low + width * np.count_nonzero(below, 1)
        return low, np.maximum(low, self._high - width * np.count_nonzero(above, 1))

    def _stats_of(self, low: Array, high: Array) -> TensorStatistics:
        deviation = np.sqrt(np.maximum(self._squares, 0) / self._samples)
        return TensorStatistics.of(*(array.reshape(self._dims) for array in (low, high, self._mean, deviation)))


def _blocks(rows: Array) -> Iterator[Array]:
    width = _BLOCK // len(rows)
    return (rows[:, start : start + width] for start in range(0, rows.shape[1], width))


def _channel_axis(value: Value) -> int | None:
    """Returns the axis to keep statistics along: that of an image's channels, or the last of anything else."""
    axis = 1 if value.rank > 3 else value.rank - 1
    if value.producer is None:  # an input, which may be channels last
        axis = next((n.attrs["perm"][1] for n in value.consumers if n.op_type == "Transpose" and value.rank > 3), axis)
    return axis if value.rank > 1 and value.dims[axis] <= _MOST_CHANNELS else None
