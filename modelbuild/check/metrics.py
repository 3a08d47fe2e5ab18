"""How far one tensor is from another, and the limits on that."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Self, TypeAlias

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.frozen import frozen
from modelbuild.check.classes import class_axis
from modelbuild.spec.precision import Precision

OutputLimits: TypeAlias = Mapping[str, float]

_UINT8_TIE = 0.05  # a limit on the cosine bounds no one element, so a tie needs a width of its own
_LEAST_GAIN = 0.8
EXACT_SQNR = 200.0  # decibels: far above float32's own 150, and finite, as JSON needs


@frozen
class Tolerances:
    """All that the check allows an artifact of one precision."""

    precision: Precision
    limits: OutputLimits  # on each output as a whole
    limits_in_noise: OutputLimits  # the same, for random inputs on which rounding explains all of the error
    variation: float  # the error of a slice that needs no explaining, relative to how much the slice varies
    resolution: float  # the same, relative to the largest magnitude in the slice's part
    loss: float  # the error of a part that no explaining excuses, relative to how far its values spread
    tie: float  # how near two scores must be to tie, relative to the spread of their row
    compares_decisions: bool

    @classmethod
    def of(cls, precision: Precision, given: OutputLimits, *, noise_is_known: bool = True) -> Self:
        # A limit that is looser than its default accepts a difference, and so loosens all else in step.
        limits = {**precision.limits, **given}
        allowed, usual = (_relative_error(precision, each) for each in (limits, precision.limits))
        return cls(
            precision=precision,
            limits=limits,
            limits_in_noise={**precision.limits_in_noise, **given},
            variation=precision.variation if noise_is_known and allowed <= usual else allowed,
            resolution=precision.resolution * max(allowed / usual, 1),
            loss=precision.loss * max(allowed / usual, 1),
            tie=limits.get("max_error", _UINT8_TIE),
            compares_decisions=allowed <= usual and "min_top1_agreement" not in given,
        )


def _relative_error(precision: Precision, limits: OutputLimits) -> float:
    if "max_error" in precision.limits:
        return limits["max_error"]
    return math.tan(math.acos(max(limits["min_cosine"], 0)))


@frozen
class Metrics:
    """Over all samples together. Integers are labels, not amounts: their cosine is that of one-hot vectors."""

    max_error: float  # relative to the reference's largest magnitude; absolute if that is 0, and for integers
    cosine: float
    sqnr: float  # decibels
    gain: float  # the ratio of the norms
    top1_agreement: float | None  # None for floats that do not score classes
    not_finite: int  # elements that are NaN or infinite where the reference is not, or the other way round
    compared: int  # elements on which the reference is defined
    labels: bool = False  # whether it holds integers or booleans


class Tally:
    """Gathers the metrics for one tensor, a sample at a time."""

    def __init__(self, name: str = "", *, channels_last: bool = False, limits: OutputLimits | None = None) -> None:
        """A limit on top-1 agreement says that the model scores classes."""
        expected = "min_top1_agreement" in (limits or {})
        self._find_class_axis = partial(class_axis, name, channels_last=channels_last, expected=expected)
        self._class_axis: int | None = None
        self.size = 0
        self.varied = False  # whether any sample's right values differ from the first's
        self._first: Array | None = None
        self._are_labels = False
        self._power = self._signal = self._noise = self._product = self._worst = self._peak = 0.0
        self._finite = self._equal = self._not_finite = self._compared = self._hits = self._rows = 0

    def add(self, got: Array, wanted: Array) -> None:
        """Counts one sample. The shapes agree."""
        self._are_labels = wanted.dtype.kind != "f"
        self.size += wanted.size
        if self._first is None:
            self._first = wanted
            self._class_axis = None if self._are_labels else self._find_class_axis(wanted)
        self.varied |= wanted.shape == self._first.shape and not np.array_equal(wanted, self._first)
        ours, theirs = (np.ravel(side).astype(np.float64) for side in (got, wanted))
        defined = ~np.isnan(theirs)  # runtimes differ on what becomes of a NaN
        finite = np.isfinite(ours) & np.isfinite(theirs)
        self._compared += int(defined.sum())
        self._not_finite += int((defined & ~finite & (ours != theirs)).sum())
        ours, theirs = ours[finite], theirs[finite]
        error = np.abs(ours - theirs)
        self._power += float(np.square(ours).sum())
        self._signal += float(np.square(theirs).sum())
        self._noise += float(np.square(error).sum())
        self._product += float((ours * theirs).sum())
        self._worst = max(self._worst, float(error.max(initial=0)))
        self._peak = max(self._peak, float(np.abs(theirs).max(initial=0)))
        self._finite += error.size
        self._equal += int((error == 0).sum())
        if (axis := self._class_axis) is not None and wanted.size:
            chosen = np.take_along_axis(wanted, got.argmax(axis, keepdims=True), axis)
            self._hits += int((chosen == wanted.max(axis, keepdims=True)).sum())  # any of a tie is right
            self._rows += chosen.size

    def metrics(self) -> Metrics:
        power, signal, noise, worst = self._power, self._signal, self._noise, self._worst
        sqnr = min(10 * math.log10((signal or self._finite) / noise), EXACT_SQNR) if noise else EXACT_SQNR
        agreement: float | None
        if self._are_labels:
            cosine = agreement = self._equal / max(self._finite, 1)
            gain = 1.0
        elif signal:
            worst /= self._peak
            cosine = self._product / math.sqrt(power * signal) if power else 0.0
            gain, agreement = math.sqrt(power / signal), self._hits / self._rows if self._rows else None
        else:  # zeros have no direction, so only nearness to them counts
            cosine, gain, agreement = max(1 - worst, 0), 1.0, None
        return Metrics(worst, min(cosine, 1), sqnr, gain, agreement, self._not_finite, self._compared, self._are_labels)


def measure(
    got: Sequence[Array],
    wanted: Sequence[Array],
    name: str = "",
    *,
    channels_last: bool = False,
    limits: OutputLimits | None = None,
) -> Metrics:
    """Returns the metrics for one tensor over several samples, whose shapes agree."""
    tally = Tally(name, channels_last=channels_last, limits=limits)
    for ours, theirs in zip(got, wanted, strict=True):
        tally.add(ours, theirs)
    return tally.metrics()


def violations(metrics: Metrics, limits: OutputLimits) -> Iterator[str]:
    """Yields each way in which a tensor is wrong, in words."""
    if metrics.not_finite:
        yield f"{metrics.not_finite} of its values are NaN or infinite on one side only"
    if metrics.max_error > limits.get("max_error", math.inf):
        yield f"the error is {metrics.max_error:.3g}, above max_error={limits['max_error']:g}"
    floors = {"cosine": metrics.cosine, "sqnr": metrics.sqnr, "top1_agreement": metrics.top1_agreement}
    for name, metric in floors.items():
        if metric is not None and metric < limits.get(f"min_{name}", -math.inf):
            yield f"the {name} is {metric:.6g}, below min_{name}={limits[f'min_{name}']:g}"
    if "min_cosine" in limits:
        # A cosine is blind to scale, so the scale may be off by no more than the direction may.
        least = min(_LEAST_GAIN, 1 - math.sqrt(2 - 2 * limits["min_cosine"]))
        if metrics.gain < least or metrics.gain * least > 1:
            yield f"the values are {metrics.gain:.3g} times as large as they should be"
