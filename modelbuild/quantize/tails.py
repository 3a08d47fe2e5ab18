"""The rarest values at one end of each channel, which are all that decides where to clip it."""

import math
import threading
from collections.abc import Sequence

import numpy as np

from modelbuild.base.arrays import Array

_MOST_KEPT = 512  # of a channel


class Tail:
    """Keeps the largest `share` of each channel's values, or with a `sign` of -1 the smallest.

    Where those would be too many, it looks only at every n-th value, which then counts n times. What it keeps does not
    depend on the order of the samples, so they may come from any thread.
    """

    def __init__(self, sign: int, share: float, channels: int, cells: int, samples: int) -> None:
        self.sign, self._count = sign, samples * cells
        self._stride = min(math.ceil(self._count * share / _MOST_KEPT), cells)
        while self._stride < cells and math.gcd(self._stride, cells) > 1:  # or it would miss some columns of an image
            self._stride += 1
        kept = int(self._count * share / self._stride) + 1
        self._kept = np.full((channels, kept), -np.inf, np.float32)  # times the sign, in rising order
        self._lock = threading.Lock()

    def add(self, rows: Array, ends: Array, seeds: Sequence[int]) -> None:
        """Takes in `[samples, channels, cells]`. `ends` has each channel's extreme at this end."""
        with self._lock:
            floor = self._kept[:, 0]
            reached = np.flatnonzero(self.sign * ends > floor)
            if reached.size:
                new = self._beyond(self._looked_at(rows, reached, seeds), floor[reached, None])
                merged = np.concatenate([self._kept[reached], new], 1)
                merged.sort()
                self._kept[reached] = merged[:, new.shape[1] :]

    def innermost(self) -> Array:
        """Returns the end that leaves the whole share out."""
        return self.sign * self._kept[:, 0].astype(np.float64)

    def with_mean_excess(self, excess: Array) -> Array:
        """Returns the end that the channel's values pass by so much on average, or else the innermost."""
        # The k largest values pass t by their sum less k * t. The k for which that is most counts just those above t.
        sums = self._kept[:, ::-1].cumsum(1, np.float64)
        ends = (sums - excess[:, None] * self._count / self._stride) / np.arange(1, sums.shape[1] + 1)
        return np.asarray(self.sign * np.maximum(ends.max(1), self._kept[:, 0]))

    def _looked_at(self, rows: Array, channels: Array, seeds: Sequence[int]) -> Array:
        """Returns a row for each of these channels. A sample's seed decides at which cell its every n-th begins."""
        if self._stride == 1:
            return rows.swapaxes(0, 1)[channels].reshape(len(channels), -1)
        firsts = (seed % self._stride for seed in seeds)
        return np.hstack([row[channels, first :: self._stride] for row, first in zip(rows, firsts, strict=True)])

    def _beyond(self, rows: Array, floor: Array) -> Array:
        """Returns the values of each row that pass its floor, times the sign, and padded with negative infinity."""
        if floor[0] == -np.inf:
            return self.sign * rows
        found = np.flatnonzero(rows > floor if self.sign > 0 else rows < -floor)
        row = found // rows.shape[1]
        column = np.arange(len(row)) - np.searchsorted(row, row)
        packed = np.full((len(rows), column.max(initial=0) + 1), -np.inf, np.float32)
        packed[row, column] = self.sign * rows.ravel()[found]
        return packed
