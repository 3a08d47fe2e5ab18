"""Inputs that the frontend dropped, but that the source's framework still wants to be fed."""

from collections.abc import Iterable

import numpy as np

from modelbuild.base.arrays import Array

_FILLER = 3  # neither 0 nor 1, so that a sum or a product that was dropped by mistake shows


def stand_in(dims: Iterable[int]) -> Array:
    """A value for an input that only an untaken branch or an assertion reads. An open size, below 1, becomes 1."""
    return np.full([max(size, 1) for size in dims], _FILLER)
