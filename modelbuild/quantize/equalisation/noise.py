"""The rounding noise at a model's outputs as a function of the gains, and the gains that make it least.

Each quantizer, of a tensor or of weights, adds `scale ** 2 * exposure`:

    scale     in proportion to the largest of its peaks, each `size * gain[over] / gain[under]`
    exposure  the sum over its rows of `harm / gain[label] ** 2 * energy[pool]`
    energy    of a layer's inputs: the sum over a pool's columns of `variance * gain[label] ** 2`

The sum over all quantizers is convex in the logarithms of the gains, so plain descent finds its minimum.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from modelbuild.base.arrays import Array
from modelbuild.quantize.exact import ratio, total, totals_by

_SQUARINGS = 4  # peaks share the blame for a scale by their 16th powers, a smooth stand-in for the largest alone
_RESTRAINT = 1e-4  # a weak pull towards 1, for the channels that the samples never stirred


class _Terms(NamedTuple):
    heights: Array  # of the peaks
    tops: Array  # of the quantizers
    inputs: Array  # the columns' variances
    energy: Array  # of the pools
    noise: Array  # of the rows


class Noise:
    """Tables of peaks, rows and columns, for all the quantizers of a model."""

    def __init__(self) -> None:
        self._peaks = _Table(quantizer=int, size=float, over=int, under=int)
        self._rows = _Table(quantizer=int, harm=float, label=int, pool=int)
        self._columns = _Table(pool=int, variance=float, label=int)
        self.add_peaks, self.add_rows, self.add_columns = self._peaks.add, self._rows.add, self._columns.add
        self._count = 0

    def numbered(self, count: int) -> Array:
        """Returns unused numbers, for quantizers or for pools."""
        self._count += count
        return np.arange(self._count - count, self._count)

    def amount(self, gains: Array) -> float:
        return total(self._terms(gains).noise).item() if self._count else 0.0

    def descended(self, gains: Array, least: Array, most: Array, steps: int) -> Array:
        """Returns better gains, within their bounds."""
        for _ in range(steps if self._count else 0):
            rising, falling = self._pulls(gains)
            change = np.clip(ratio(falling, rising, 1.0), 2.0**-16, 2.0**16)
            for _ in range(_SQUARINGS + 1):
                change = np.sqrt(change)
            gains = np.clip(gains * change, least, most)
        return gains

    def _terms(self, gains: Array) -> _Terms:
        peaks, rows, columns = self._peaks, self._rows, self._columns
        heights = peaks["size"] * gains[peaks["over"]] / gains[peaks["under"]]
        tops = np.zeros(self._count)
        np.maximum.at(tops, peaks["quantizer"], heights)
        inputs = columns["variance"] * np.square(gains[columns["label"]])
        energy = totals_by(columns["pool"], inputs, self._count)
        noise = np.square(tops[rows["quantizer"]] / gains[rows["label"]]) * rows["harm"] * energy[rows["pool"]]
        return _Terms(heights, tops, inputs, energy, noise)

    def _pulls(self, gains: Array) -> tuple[Array, Array]:
        """Returns each label's noise that rises with its gain, and that which falls. At best they are equal."""
        peaks, rows, columns, terms = self._peaks, self._rows, self._columns, self._terms(gains)
        blame = ratio(terms.heights, terms.tops[peaks["quantizer"]])
        for _ in range(_SQUARINGS):
            blame = np.square(blame)
        by_quantizer, by_pool = (totals_by(rows[field], terms.noise, self._count) for field in ("quantizer", "pool"))
        by_peak = blame * ratio(by_quantizer, totals_by(peaks["quantizer"], blame, self._count))[peaks["quantizer"]]
        by_column = terms.inputs * ratio(by_pool, terms.energy)[columns["pool"]]

        labels = len(gains)
        rising = totals_by(peaks["over"], by_peak, labels) + totals_by(columns["label"], by_column, labels)
        falling = totals_by(peaks["under"], by_peak, labels) + totals_by(rows["label"], terms.noise, labels)
        restraint = _RESTRAINT * total(by_quantizer) / labels
        return rising + restraint * gains, falling + restraint / gains


class _Table:
    """Fields of equal length that grow by arrays, which broadcast against each other."""

    def __init__(self, **elements: type) -> None:
        self._pieces: dict[str, list[Array]] = {field: [np.zeros(0, element)] for field, element in elements.items()}

    def add(self, **fields: ArrayLike) -> None:
        for field, array in zip(fields, np.broadcast_arrays(*fields.values()), strict=True):
            self._pieces[field].append(array.ravel())

    def __getitem__(self, field: str) -> Array:
        if len(pieces := self._pieces[field]) > 1:
            pieces[:] = [np.concatenate(pieces)]
        return pieces[0]
