"""Amounts as people read them."""

from collections.abc import Mapping
from typing import Any

_SIZE_UNITS = ("B", "kB", "MB", "GB")
_ORIGINS = {"random": "random input", "samples": "sample", "calibration": "calibration sample"}


def file_size(size: int) -> str:
    """Writes a number of bytes in decimal units, as in `26.5 kB`."""
    power = sum(round(size / 1000**lower, 1) >= 1000 for lower in range(len(_SIZE_UNITS) - 1))
    return f"{size / 1000**power:.{min(power, 1)}f} {_SIZE_UNITS[power]}"


def sample_count(samples: Mapping[str, Any]) -> str:
    """Writes a check file's `samples` in words, as in `8 random inputs`."""
    return f"{samples['count']} {_ORIGINS[samples['origin']]}{'s' * (samples['count'] > 1)}"
