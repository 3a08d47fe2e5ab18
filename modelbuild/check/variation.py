"""Judging what varies: each channel and each joined part of an output, on its own scale, less what all samples share.

A metric for a whole tensor is blind to scores that lie beside boxes, and to all that an offset dwarfs.
"""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.check.metrics import Tolerances
from modelbuild.check.noise import finite_difference

# An error may be this many times the measured noise, and more where that lies in few elements and so varies by chance.
_NOISE_RATIO, _CHANCE = 2.5, 2
_GAIN_RATIO, _LEAST_GAIN_ERROR = 1.5, 0.05
_QUIETEST = 0.25  # of all the samples' noise: a sample that shows less may just have been lucky
_LEAST_VALUES = 8  # for a slice or a part to be judged
_SMALL_OUTPUT = 64  # elements, each of which is judged however few the samples are
_LEAST_SCALE = 0.01  # of a slice's magnitude, where it hardly varies
_STILL = 1e-5  # of an output's magnitude: variation below this is float32's own
_PROBABILITY_ERROR = 0.02  # that matters to no one, however small the probabilities are
_LEAST_SAMPLES = 4  # to tell what they share from what varies
_JUMP, _STEADY_SLICE = 4, 64  # in a slice of so many elements, chance alone never multiplies the noise by so much


class Variation:
    """Gathers sums for each element of one float output, a sample at a time."""

    def __init__(self, parts: Array, probabilities: Array, rows: int) -> None:
        """Takes `rows`, the number of samples if each is to be a slice too, and else 1."""
        self._shape, self._probabilities = parts.shape, probabilities
        self._parts = (np.cumsum(np.bincount(parts.ravel()) > 0) - 1)[parts.ravel()]  # numbered with no gaps
        self._sizes = np.bincount(self._parts)
        self._count = 0
        self._means, self._deviations, self._errors, self._products, self._peaks = np.zeros((5, parts.size))
        self._squares = np.zeros((rows, parts.size))  # of the errors

    def add(self, got: Array, wanted: Array) -> None:
        right, error = finite_difference(wanted, np.zeros(())).ravel(), finite_difference(got, wanted).ravel()
        self._squares[self._count % len(self._squares)] += np.square(error)
        self._count += 1
        step = right - self._means  # Welford's update, which an offset costs no digits
        self._means += step / self._count
        self._deviations += step * (right - self._means)
        self._errors += error
        self._products += error * right
        np.maximum(self._peaks, np.abs(right), out=self._peaks)

    @property
    def moved(self) -> bool:
        """Whether the reference changed from sample to sample by more than the artifact's error did."""
        return bool(self._variances.sum() > max(_STILL**2 * self._powers.sum(), self._error_variances.sum()))

    def excess(self, tolerances: Tolerances) -> Array:
        """Returns the mean square error of each slice that is beyond the tolerance, and 0 for the others."""
        part_peaks = np.zeros(self._sizes.size)
        np.maximum.at(part_peaks, self._parts, self._peaks)
        peaks = np.where(self._probabilities.ravel(), 1, part_peaks[self._parts])
        floors = self._by_slice(np.square(tolerances.resolution * peaks))
        errors = self._by_slice(self._mean_squares)
        with np.errstate(invalid="ignore"):
            return np.where(errors > np.maximum(tolerances.variation**2 * self._scales, floors), errors, 0)

    def explained(self, noise: Array) -> Array:
        """Returns the mean square error that rounding can explain in each slice, from that of each element's noise."""
        power, kurtosis = self._by_slice(noise), self._by_slice(np.square(noise))
        sizes = [self._sizes, *(np.full(self._shape[a], self._parts.size // self._shape[a]) for a in self._axes)]
        sizes += [np.full(len(self._squares), self._parts.size)]
        with np.errstate(divide="ignore", invalid="ignore"):
            noisy_elements = np.nan_to_num(np.concatenate(sizes) * np.square(power) / kurtosis).clip(min=1)
        rows = power[-len(self._squares) :]
        np.maximum(rows, _QUIETEST**2 * rows.mean(), out=rows)
        return np.asarray(power * np.square(_NOISE_RATIO + _CHANCE / np.sqrt(noisy_elements)))

    def with_jumps(self, before: Array, now: Array) -> Array:
        """Joins what earlier passes explained and what this one does, where rounding may tip any index of an axis.

        A transformer's token can tip into an attention sink. Once one has jumped so, its neighbours may jump as far.
        """
        joined, start = np.maximum(before, now), len(self._sizes)
        for size in (self._shape[axis] for axis in self._axes):
            old, new, both = (slices[start : start + size] for slices in (before, now, joined))
            if self._parts.size >= _STEADY_SLICE * size and not self._probabilities.any():  # those always jump
                np.maximum(both, new[(old > 0) & (new > _JUMP**2 * old)].max(initial=0), out=both)
            start += size
        return joined

    def misscaled(self, tolerances: Tolerances, noise: Array) -> Iterator[str]:
        """Describes the first part that is too large or too small. Noise mostly cancels in that, so less is allowed."""
        with np.errstate(divide="ignore", invalid="ignore"):
            gains = self._by_part(self._products / self._count) / self._by_part(self._powers)
            rounding = np.sqrt(self._by_part(noise.reshape(-1, self._parts.size).mean(0)) / self._by_part(self._powers))
        counts = (self._sizes * self._count >= _SMALL_OUTPUT) & (self._by_part(self._probabilities.ravel()) == 0)
        allowed = np.maximum(_GAIN_RATIO * rounding, max(_LEAST_GAIN_ERROR, tolerances.variation))
        for part in np.flatnonzero(counts & (np.abs(gains) > allowed))[:1]:
            yield f"the scale {self._place(part)} is {1 + gains[part]:.3g} times the source's"

    def is_all_noise(self, noise: Array) -> bool:
        """Tells whether rounding explains the error of the whole, and of its worst element too."""
        errors, allowed = self._mean_squares, (_NOISE_RATIO + _CHANCE) ** 2 * noise
        return bool(errors.mean() <= allowed.mean() and errors.max() <= allowed.max())

    def unexplained(self, excess: Array, explained: Array) -> Iterator[str]:
        """Describes the worst slice whose `excess` is beyond what is `explained`."""
        if (beyond := excess > explained).any():
            with np.errstate(divide="ignore", invalid="ignore"):
                worst = int(np.argmax(np.where(beyond, excess / explained, 0)))
            error, scale, rounding = (math.sqrt(squares[worst]) for squares in (excess, self._scales, explained))
            yield (
                f"the error {self._place(worst)} is {error:.3g}, where the source varies by {scale:.3g} "
                f"and rounding explains at most {rounding:.3g}"
            )

    def losses(self, tolerances: Tolerances, *, samples_differ: bool) -> Iterator[str]:
        """Describes the first part of which the precision leaves too little, whatever rounding explains."""
        errors, powers = self._by_part(self._mean_squares.mean(0)), self._by_part(self._powers)
        offsets = self._by_part(self._means)
        spreads = self._by_part(self._variances + np.square(self._means - offsets[self._parts]))
        tests = [("the values spread", errors, spreads, tolerances.loss)]
        if samples_differ and self._count >= _LEAST_SAMPLES:
            variances = self._by_part(self._error_variances), self._by_part(self._variances)
            tests.append(("the source varies from sample to sample", *variances, 1.5 * tolerances.loss))
        negligible = self._by_part(self._probabilities.ravel()) * _PROBABILITY_ERROR**2
        for what, error, signal, most in tests:
            counts = (self._sizes * self._count >= _LEAST_VALUES) & (signal > _STILL**2 * powers)
            for part in np.flatnonzero(counts & (error > negligible) & (error / most**2 > signal))[:1]:
                found, scale = math.sqrt(error[part]), math.sqrt(signal[part])
                yield f"the error {self._place(part)} is {found:.3g}, and {what} by only {scale:.3g}"
                return

    def _by_slice(self, elements: Array) -> Array:
        """Averages over each part, then over each index of each axis, then over each row."""
        rows = elements.reshape(-1, self._parts.size)
        by_row, whole = np.broadcast_to(rows.mean(1), len(self._squares)), rows.mean(0).reshape(self._shape)
        others = [tuple(other for other in range(whole.ndim) if other != axis) for axis in self._axes]
        return np.concatenate([self._by_part(whole.ravel()), *(whole.mean(axes) for axes in others), by_row])

    def _by_part(self, elements: Array) -> Array:
        return np.bincount(self._parts, elements) / self._sizes

    @cached_property
    def _axes(self) -> list[int]:
        """Any axis may be the channels, unless its slices hold too few values to tell an error from chance."""
        values, is_small = self._parts.size * self._count, self._parts.size <= _SMALL_OUTPUT
        return [a for a, size in enumerate(self._shape) if size > 1 and (is_small or values >= _LEAST_VALUES * size)]

    def _place(self, index: int) -> str:
        if index < self._sizes.size:
            first = np.unravel_index(int(np.argmax(self._parts == index)), self._shape)
            return f"of the part that starts at {list(map(int, first))}" if self._sizes.size > 1 else "of the whole"
        index -= self._sizes.size
        for axis in self._axes:
            if index < self._shape[axis]:
                return f"at index {index} of axis {axis}"
            index -= self._shape[axis]
        return f"on sample {index}"

    @cached_property
    def _scales(self) -> Array:
        """The mean square of what varies in each slice. A lone sample shares nothing."""
        powers = self._by_slice(self._powers)
        return np.maximum(self._by_slice(self._variances), _LEAST_SCALE**2 * powers) if self._count > 1 else powers

    @property
    def _mean_squares(self) -> Array:
        return np.asarray(self._squares * (len(self._squares) / self._count))

    @property
    def _variances(self) -> Array:
        return np.asarray(self._deviations / self._count)

    @property
    def _error_variances(self) -> Array:
        return np.asarray(np.maximum(self._mean_squares.mean(0) - np.square(self._errors / self._count), 0))

    @property
    def _powers(self) -> Array:
        return np.asarray(self._variances + np.square(self._means))
