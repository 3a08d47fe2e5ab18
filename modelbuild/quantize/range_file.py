"""MACE's range files: a line of `name@@min,max` for each tensor."""

import math
import re
from pathlib import Path

from modelbuild.base.errors import ModelError
from modelbuild.quantize.tensor_statistics import StatisticsByValue

# MACE's own log puts a time stamp and "Tensor range @@" before the name.
_LINE = re.compile(r"(?:.*Tensor range @@)?(?P<name>.+?)\s*@@(?P<low>[^,]+),(?P<high>[^,]+)")


def read_ranges(path: Path) -> dict[str, tuple[float, float]]:
    """Reads the ranges, keyed by `bare_name`. A tensor that is listed several times gets the union."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise ModelError(f"the range file {path} cannot be read as UTF-8 text ({error})") from error
    ranges: dict[str, tuple[float, float]] = {}
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if not line or (line.startswith("#") and "@@" not in line):
            continue
        try:
            name, low, high = _parsed(line)
        except ValueError:
            raise ModelError(
                f"{path}, line {number}: {line[:80]!r} is not name@@min,max with two finite numbers, the lower first"
            ) from None
        known_low, known_high = ranges.get(name, (low, high))
        ranges[name] = (min(low, known_low), max(high, known_high))
    return ranges


def ranges_text(stats: StatisticsByValue) -> str:
    spans = {value.label: entry.span for value, entry in stats.items() if value.is_float and entry.is_bounded}
    return "".join(f"{name}@@{low + 0:.6g},{high + 0:.6g}\n" for name, (low, high) in spans.items())


def bare_name(name: str) -> str:
    """Removes TensorFlow's `:0`, which MACE writes on some names and not on others."""
    return name.removesuffix(":0")


def _parsed(line: str) -> tuple[str, float, float]:
    match = _LINE.fullmatch(line)
    if not match or not -math.inf < (low := float(match["low"])) <= (high := float(match["high"])) < math.inf:
        raise ValueError(line)
    return bare_name(match["name"]), low, high
