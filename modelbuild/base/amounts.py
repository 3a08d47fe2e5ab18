"""Amounts as people read them."""

from collections.abc import Mapping
from typing import Any

_PREFIXES = ("", "k", "M", "G", "T")
_ORIGINS = {"random": "random input", "samples": "sample", "calibration": "calibration sample"}


def file_size(size: int) -> str:
    """Writes a number of bytes in decimal units, as in `26.5 kB`."""
    return f"{_with_prefix(size)}B"


def quantity(count: int) -> str:
    """Writes a count with a decimal prefix, as in `1.5 k`."""
    return _with_prefix(count).rstrip()


def sample_count(samples: Mapping[str, Any]) -> str:
    """Writes a check file's `samples` in words, as in `8 random inputs`."""
    return f"{samples['count']} {_ORIGINS[samples['origin']]}{'s' * (samples['count'] > 1)}"


def _with_prefix(amount: int) -> str:
    power = sum(round(amount / 1000**lower, 1) >= 1000 for lower in range(len(_PREFIXES) - 1))
    return f"{amount / 1000**power:.{min(power, 1)}f} {_PREFIXES[power]}"
