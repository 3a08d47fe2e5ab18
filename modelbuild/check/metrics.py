"""How far one tensor is from another, and the limits on that."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from modelbuild.arrays import Array

Limits: TypeAlias = Mapping[str, float]

DEFAULT_LIMITS = {"fp32": {"max_error": 1e-3}, "fp16": {"max_error": 3e-2}, "uint8": {"min_cosine": 0.98}}
_LEAST_GAIN = 0.8
EXACT_SQNR = 200.0  # decibels: far above float32's own 150, and finite, as JSON needs


@dataclass(frozen=True)
class Figures:
    """Over all samples together. Integers are labels, not amounts: their cosine is that of one-hot vectors."""

    max_error: float  # relative to the reference's largest magnitude; absolute if that is 0, and for integers
    cosine: float
    sqnr: float  # decibels
    gain: float  # the ratio of the norms
    top1_agreement: float | None  # None for a tensor that has nothing to rank
    not_finite: int  # elements that are NaN or infinite where the reference is not, or the other way round
    compared: int  # elements on which the reference is defined


def measure(got: Sequence[Array], wanted: Sequence[Array], *, channels_last: bool = False) -> Figures:
    """The figures for one tensor over several samples, whose shapes agree."""
    ours, theirs = (np.concatenate([np.ravel(a) for a in side], dtype=np.float64) for side in (got, wanted))
    defined = ~np.isnan(theirs)  # runtimes differ on what becomes of a NaN
    finite = np.isfinite(ours) & np.isfinite(theirs)
    not_finite = int((defined & ~finite & (ours != theirs)).sum())
    ours, theirs = ours[finite], theirs[finite]
    error = np.abs(ours - theirs)
    power, signal, noise = (float(np.square(vector).sum()) for vector in (ours, theirs, error))
    sqnr = min(10 * math.log10((signal or theirs.size) / noise), EXACT_SQNR) if noise else EXACT_SQNR
    worst = float(error.max(initial=0))
    agreement: float | None
    if wanted[0].dtype.kind != "f":
        cosine = agreement = float((error == 0).mean())
        gain = 1.0
    elif signal:
        worst /= float(np.abs(theirs).max())
        cosine = float((ours * theirs).sum()) / math.sqrt(power * signal) if power else 0.0
        gain, agreement = math.sqrt(power / signal), _top1_agreement(got, wanted, channels_last)
    else:  # zeros have no direction, so only nearness to them counts
        cosine, gain, agreement = max(1 - worst, 0), 1.0, None
    return Figures(worst, min(cosine, 1), sqnr, gain, agreement, not_finite, int(defined.sum()))


def breaches(figures: Figures, limits: Limits) -> Iterator[str]:
    """Each way in which a tensor is wrong, in words."""
    if figures.not_finite:
        yield f"{figures.not_finite} of its values are NaN or infinite on one side only"
    if figures.max_error > limits.get("max_error", math.inf):
        yield f"its error is {figures.max_error:.3g}, above max_error={limits['max_error']:g}"
    floors = {"cosine": figures.cosine, "sqnr": figures.sqnr, "top1_agreement": figures.top1_agreement}
    for name, figure in floors.items():
        if figure is not None and figure < limits.get(f"min_{name}", -math.inf):
            yield f"its {name} is {figure:.6g}, below min_{name}={limits[f'min_{name}']:g}"
    if "min_cosine" in limits:
        # A cosine is blind to scale, so the scale may be off by no more than the direction may.
        least = min(_LEAST_GAIN, 1 - math.sqrt(2 - 2 * limits["min_cosine"]))
        if figures.gain < least or figures.gain * least > 1:
            yield f"its values are {figures.gain:.3g} times as large as they should be"


def _top1_agreement(got: Sequence[Array], wanted: Sequence[Array], channels_last: bool) -> float | None:
    """Classes are an image's channels, and otherwise the last axis that has several entries. Any of a tie is right."""
    shape = wanted[0].shape
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    if not axes:
        return None
    axis = 1 if len(shape) == 4 and not channels_last and 1 in axes else axes[-1]
    hits = [
        np.take_along_axis(theirs, ours.argmax(axis, keepdims=True), axis) == theirs.max(axis, keepdims=True)
        for ours, theirs in zip(got, wanted, strict=True)
    ]
    return float(np.concatenate(hits, axis=None).mean())
