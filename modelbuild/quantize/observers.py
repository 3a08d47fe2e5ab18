"""Gathering one tensor's statistics in one pass over the samples, and choosing each channel's range from them."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.graph import Value
from modelbuild.lowering.per_tensor import clamp_of
from modelbuild.quantize.exact import along, ratio
from modelbuild.quantize.tails import Tail
from modelbuild.quantize.tensor_statistics import NO_RANGE, TensorStatistics

_MOST_CHANNELS = 16384
_BLOCK = 1 << 14  # values of a channel that are added up in float32
_LEAST_VARIANCE = 1 / 128  # of the mean square, for float32 to give its leading digits
_CLAMPS = ("Relu", "Clip")
_SMALLEST_PICTURE = 24 * 24
_STEPS = 255
# Widening a range by d adds 2 * d * width / _ROUNDING to the mean squared error of rounding.
_ROUNDING = 12 * _STEPS**2
_SHARERS = 4  # channels that bear that cost, since the widest sets the scale for the others
_MOST_CLIPPED = 1 / 2048  # of the values at each end. The least error clips a third as many of a normal distribution
_LEAST_GAIN = 1 / 64  # of the range; clipping that cannot save so much is not tried
_ENOUGH_INPUTS = 16
_PLENTY = 2000  # independent values, past which a channel's extremes are not expected to grow
_HEADROOM = 0.2
_PRIOR_DEVIATIONS = 3


class Moments(NamedTuple):
    """What some samples held in each channel. An infinity, as in a mask, or a NaN counts as 0."""

    samples: int
    low: Array
    high: Array
    mean: Array
    variance: Array
    infinite_below: bool = False  # NaN sets both
    infinite_above: bool = False

    @property
    def is_finite(self) -> bool:
        return not (self.infinite_below or self.infinite_above)

    def merged(self, other: "Moments") -> "Moments":
        samples = self.samples + other.samples
        share, shift = other.samples / samples, other.mean - self.mean
        return Moments(
            samples,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.mean + share * shift,
            (1 - share) * (self.variance + share * shift * shift) + share * other.variance,
            self.infinite_below or other.infinite_below,
            self.infinite_above or other.infinite_above,
        )


class Observer:
    """Watches a tensor on so many `samples`. Its `method` of clipping is "mse", "minmax" or a percentile.

    The result of a Relu or a Clip takes its extremes and its tails from its operand, if that is among the `others`.
    """

    def __init__(self, value: Value, samples: int, method: str | float, others: Mapping[Value, "Observer"]) -> None:
        self._axis, self._samples, self._method = _channel_axis(value), samples, method
        self._dims = along(self._axis, value.dims)
        self._channels = math.prod(self._dims)
        self._cells = value.size // self._channels
        self._allowance = min(self._channels, _SHARERS) / _ROUNDING  # the mean excess worth clipping, over the range
        zeros = np.zeros(self._channels)
        self._seen = Moments(0, zeros + np.inf, zeros - np.inf, zeros, zeros)
        clamp = value.made_by(*_CLAMPS)
        operand = others.get(clamp.operands[0]) if clamp and clamp.operands[0].sole_consumer else None
        is_alike = operand and not operand._operand and (operand._axis, operand._method) == (self._axis, method)
        self._operand: Observer | None = operand if is_alike else None
        self._bounds = clamp_of(clamp) if clamp else (-math.inf, math.inf)
        self._tails: Sequence[Tail] = self._operand._tails if self._operand else self._new_tails(value)

    @property
    def is_finite(self) -> bool:
        return self._seen.is_finite

    def measure(self, tensors: Sequence[Array], seeds: Sequence[int], latest: Mapping["Observer", Moments]) -> Moments:
        """Looks at the tensor on some samples, which each have a seed, from any thread. The result is for `add`.

        `latest` has what the operand's observer found on the same samples.
        """
        batch = np.stack(tensors) if len(tensors) > 1 else tensors[0][None]
        rows = batch if self._axis is None else batch.swapaxes(1, self._axis + 1)
        rows = rows.reshape(len(batch), self._channels, self._cells)
        if self._operand and (before := latest[self._operand]).is_finite:
            low, high = before.low.clip(*self._bounds), before.high.clip(*self._bounds)
            return Moments(len(rows), low, high, *_mean_and_variance(rows))
        low, high = _ends(rows)
        below, above = not low.min() > -np.inf, not high.max() < np.inf
        if below or above:
            rows = np.nan_to_num(rows, posinf=0, neginf=0)
            low, high = _ends(rows)
        elif not self._operand:
            for tail in self._tails:
                tail.add(rows, high if tail.sign > 0 else low, seeds)
        return Moments(len(rows), low, high, *_mean_and_variance(rows), below, above)

    def add(self, moments: Moments) -> None:
        """Counts samples in. The last bits of the sums depend on the order of these calls."""
        self._seen = self._seen.merged(moments)

    def extremes(self) -> TensorStatistics:
        """Returns the range that was seen, which an infinity or a NaN leaves open."""
        seen = self._seen
        low = np.full_like(seen.low, -NO_RANGE) if seen.infinite_below else seen.low
        return self._stats_of(low, np.full_like(seen.high, NO_RANGE) if seen.infinite_above else seen.high)

    def clipped(self) -> TensorStatistics:
        """Returns the range that the method chooses."""
        if not (self._operand or self).is_finite:
            return self.extremes()
        ends = {-1: self._seen.low, 1: self._seen.high}
        for tail in self._tails:
            end = self._least_error(tail, ends[tail.sign]) if self._method == "mse" else tail.innermost()
            ends[tail.sign] = np.clip(end, self._seen.low, self._seen.high)
        return self._stats_of(ends[-1], np.maximum(ends[-1], ends[1]))

    def with_headroom(self, seen: TensorStatistics, possible: TensorStatistics) -> TensorStatistics:
        """Widens the range to what other inputs are likely to bring. The fewer values were seen, the more that is."""
        independent = self._samples * math.sqrt(self._cells)  # the cells of one sample have much in common
        share = _HEADROOM * max(0, math.log(_PLENTY) / math.log(independent + math.e) - 1)
        # A channel says little about itself at first, so the others speak for it, in proportion to its possible range.
        room = possible.high - possible.low if possible.is_bounded else np.ones(self._dims)
        filled = ratio(np.hypot(seen.mean, seen.deviation), room)
        filled = filled[(filled > 0) & (filled < 0.5)]  # the others are dead: all zeros, or all bias
        ranks = np.linspace(0, 1, filled.size)  # np.quantile would import numpy.ma, which is slow
        typical = room * np.interp(0.75, ranks, np.sort(filled)) if filled.size else 0
        doubt = _PRIOR_DEVIATIONS * typical / math.sqrt(independent * self._samples)
        below, above = (share * np.abs(end - seen.mean) + doubt for end in (seen.low, seen.high))
        return TensorStatistics(seen.low - below, seen.high + above, seen.mean, seen.deviation)

    def as_input(self) -> TensorStatistics:
        """Keeps an input's extremes, since any other range would blur the 256 levels that inputs often have,
        unless there are very few samples and they are not pixels, which have nowhere else to go.
        """
        is_picture = self._channels <= 4 and self._cells >= _SMALLEST_PICTURE
        share = 0 if is_picture else max(0, 1 / self._samples - 1 / _ENOUGH_INPUTS) / 2
        low, high = self._seen.low, self._seen.high
        margin = share * (max(high.max(), 0) - min(low.min(), 0))
        return self._stats_of(low - margin * (low.min() < 0), high + margin)

    def _new_tails(self, value: Value) -> list[Tail]:
        """Returns a tail for each end that the method may clip."""
        shape = self._channels, self._cells, self._samples
        if self._method != "mse":
            share = 0 if self._method == "minmax" else (100 - float(self._method)) / 100
            return [Tail(sign, share, *shape) for sign in (-1, 1) if share]
        if self._samples * self._cells * self._allowance <= _LEAST_GAIN:
            return []
        reader = value.sole_consumer  # a Relu cuts the lower end itself
        is_rectified = reader is not None and reader.op_type in _CLAMPS and clamp_of(reader)[0] == 0
        return [Tail(sign, _MOST_CLIPPED, *shape) for sign in ((1,) if is_rectified else (-1, 1))]

    def _least_error(self, tail: Tail, extreme: Array) -> Array:
        """Puts an end where moving it would save as much error in rounding as it adds in clipping.

        It moves by whole steps only, and so errs outwards, which is the cheaper side on inputs beyond the samples.
        """
        width = self._seen.high - self._seen.low
        best, step = tail.with_mean_excess(self._allowance * width), width / _STEPS
        return np.asarray(extreme + step * np.trunc(ratio(best - extreme, step)))

    def _stats_of(self, low: Array, high: Array) -> TensorStatistics:
        arrays = (low, high, self._seen.mean, np.sqrt(self._seen.variance))
        return TensorStatistics.of(*(array.reshape(self._dims) for array in arrays))


def _ends(rows: Array) -> tuple[Array, Array]:
    """Returns the extremes of each channel in `[samples, channels, cells]`. NumPy is slow on many short rows."""
    low, high = (rows.min(0), rows.max(0)) if len(rows) > 1 else (rows[0], rows[0])
    return low.min(1), high.max(1)


def _mean_and_variance(rows: Array) -> tuple[Array, Array]:
    """Sums in float32 within a sample alone, so that the order of the samples does not reach the digits of a lock."""
    samples, _, cells = rows.shape
    blocks = [rows[..., start : start + _BLOCK] for start in range(0, cells, _BLOCK)]
    parts = [(block.shape[2] / (samples * cells), *_row_moments(block)) for block in blocks]
    mean = sum(share * means.sum(0) for share, means, _ in parts)
    variance = sum(share * (variances + np.square(means - mean)).sum(0) for share, means, variances in parts)
    return np.asarray(mean), np.asarray(variance)


def _row_moments(rows: Array) -> tuple[Array, Array]:
    """Returns the mean and variance along the last axis. Only rows that float32 is too coarse for go to float64."""
    sums = np.einsum("sci->sc", rows), np.einsum("sci,sci->sc", rows, rows)
    means, powers = np.divide(sums, rows.shape[2], dtype=np.float64)
    with np.errstate(invalid="ignore"):  # sums may have overflowed
        variances = powers - means * means
    if (coarse := np.isinf(powers) | (variances < powers * _LEAST_VARIANCE)).any():
        exact = rows[coarse].astype(np.float64)
        means[coarse], variances[coarse] = exact.mean(1), exact.var(1)
    return means, variances


def _channel_axis(value: Value) -> int | None:
    """Returns the axis to keep statistics along: that of an image's channels, or the last of anything else."""
    axis = 1 if value.rank > 3 else value.rank - 1
    if value.producer is None:  # an input, which may be channels last
        axis = next((n.attrs["perm"][1] for n in value.consumers if n.op_type == "Transpose" and value.rank > 3), axis)
    return axis if value.rank > 1 and value.dims[axis] <= _MOST_CHANNELS else None
