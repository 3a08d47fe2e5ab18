"""The rounding noise at a model's outputs as a function of the gains, and the gains that make it least.

Each grid, of a tensor or of weights, adds `step ** 2 * exposure`:

    step      in proportion to the largest of its peaks, each `size * gain[over] / gain[under]`
    exposure  the sum over its rows of `harm / gain[label] ** 2 * energy[pool]`
    energy    of a layer's inputs: the sum over a pool's columns of `variance * gain[label] ** 2`

The sum over all grids is convex in the logarithms of the gains, so plain descent finds its minimum.
"""

from collections import defaultdict

import numpy as np
from numpy.typing import ArrayLike

from modelbuild.arrays import Array
from modelbuild.quantize.exact import ratio, totals_by

_SQUARINGS = 4  # peaks share the blame for a step by their 16th powers, a smooth stand-in for the largest alone


class Noise:
    """Tables of peaks, rows and columns, for all the grids of a model."""

    def __init__(self) -> None:
        self._tables: dict[str, list[list[Array]]] = defaultdict(list)
        self._count = 0

    def numbered(self, count: int) -> Array:
        """Unused numbers, for grids or for pools."""
        self._count += count
        return np.arange(self._count - count, self._count)

    def add_peaks(self, grid: ArrayLike, size: ArrayLike, over: ArrayLike, under: ArrayLike) -> None:
        self._add("peaks", grid, size, over, under)

    def add_rows(self, grid: ArrayLike, harm: ArrayLike, label: ArrayLike, pool: ArrayLike) -> None:
        self._add("rows", grid, harm, label, pool)

    def add_columns(self, pool: ArrayLike, variance: ArrayLike, label: ArrayLike) -> None:
        self._add("columns", pool, variance, label)

    def descended(self, gains: Array, least: Array, most: Array, steps: int) -> Array:
        """Better gains, within their bounds."""
        if not self._tables:
            return gains
        tables = [self._joined(name) for name in ("peaks", "rows", "columns")]
        for _ in range(steps):
            rising, falling = self._pulls(gains, *tables)
            change = np.clip(ratio(falling, rising, 1.0), 2.0**-16, 2.0**16)
            for _ in range(_SQUARINGS + 1):
                change = np.sqrt(change)
            gains = np.clip(gains * change, least, most)
        return gains

    def _pulls(self, gains: Array, peaks: list[Array], rows: list[Array], columns: list[Array]) -> tuple[Array, Array]:
        """For each label, the noise that rises with its gain and the noise that falls. They are equal at the best."""
        (peak_grid, size, over, under), (row_grid, harm, row_label, row_pool) = peaks, rows
        pool, variance, column_label = columns

        heights = size * gains[over] / gains[under]
        tops = np.zeros(self._count)
        np.maximum.at(tops, peak_grid, heights)
        inputs = variance * np.square(gains[column_label])
        energy = totals_by(pool, inputs, self._count)
        row_noise = np.square(tops[row_grid] / gains[row_label]) * harm * energy[row_pool]

        blame = ratio(heights, tops[peak_grid])
        for _ in range(_SQUARINGS):
            blame = np.square(blame)
        grid_noise = totals_by(row_grid, row_noise, self._count)
        peak_noise = blame * ratio(grid_noise, totals_by(peak_grid, blame, self._count))[peak_grid]
        column_noise = inputs * ratio(totals_by(row_pool, row_noise, self._count), energy)[pool]

        labels = len(gains)
        rising = totals_by(over, peak_noise, labels) + totals_by(column_label, column_noise, labels)
        return rising, totals_by(under, peak_noise, labels) + totals_by(row_label, row_noise, labels)

    def _add(self, table: str, *fields: ArrayLike) -> None:
        self._tables[table].append([field.ravel() for field in np.broadcast_arrays(*fields)])

    def _joined(self, table: str) -> list[Array]:
        return [np.concatenate(field) for field in zip(*self._tables[table], strict=True)]
