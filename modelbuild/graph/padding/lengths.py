"""Sizes that are known only at run time, and exact arithmetic on them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from modelbuild.base.errors import require
from modelbuild.base.frozen import frozen_by_identity
from modelbuild.graph import Builder, Value, folding
from modelbuild.graph.table import RANDOM

_MOST_COMPARED_NODES = 256


@frozen_by_identity
class Length:
    """Represents `count * scale + offset`, for an int64 scalar `count` that lies between `least` and `most`."""

    count: Value
    most: int
    least: int = 0
    scale: int = 1
    offset: int = 0


Size: TypeAlias = int | Length


def bounds(size: Size) -> tuple[int, int]:
    if isinstance(size, int):
        return size, size
    low, high = sorted(end * size.scale + size.offset for end in (size.least, size.most))
    return low, high


def counted_by(count: Value, most: int) -> Size:
    """Returns the size that an int64 scalar holds."""
    return int(count.array) if count.is_constant else Length(count, most) if most else 0


def as_scalar(g: Builder, size: Size) -> Value:
    if isinstance(size, int):
        return g.constant(size, np.int64)
    scaled = size.count if size.scale == 1 else g.Mul(size.count, size.scale)
    return g.Add(scaled, size.offset) if size.offset else scaled


def combined(g: Builder, op: str, a: Size, b: Size) -> Size:
    """Applies Add, Sub, Mul, Div, Min or Max. The result refers to the same count wherever it can."""
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    if op in ("Min", "Max") and (a_high <= b_low or b_high <= a_low or are_equal(a, b)):
        return a if (a_high <= b_low) == (op == "Min") else b
    if (linear := _linear(op, a, b)) is not None:
        return linear.offset if isinstance(linear, Length) and not linear.scale else linear
    require(op != "Div" or not b_low <= 0 <= b_high, "it divides by a length that the data decides, which may be 0")
    corners = folding.evaluate(op, [np.repeat(bounds(a), 2), np.tile(bounds(b), 2)], {})[0].tolist()
    if min(corners) == max(corners):
        return int(corners[0])
    return Length(g.apply(op, as_scalar(g, a), as_scalar(g, b))[0], max(corners), min(corners))


def product(g: Builder, sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = combined(g, "Mul", total, size)
    return total


def _linear(op: str, a: Size, b: Size) -> Size | None:
    """Returns a result that is a linear function of one count."""
    if op == "Sub":
        return _linear("Add", a, -b if isinstance(b, int) else replace(b, scale=-b.scale, offset=-b.offset))
    if isinstance(a, int):
        return _linear(op, b, a) if op in ("Add", "Mul") and isinstance(b, Length) else None
    if isinstance(b, Length):
        if op == "Add" and _are_alike(a.count, b.count):
            return replace(a, scale=a.scale + b.scale, offset=a.offset + b.offset)
        return ratio(a, b) if op == "Div" else None
    if op == "Div" and b and not a.scale % b and not a.offset % b:
        return replace(a, scale=a.scale // b, offset=a.offset // b)
    forms = {"Add": replace(a, offset=a.offset + b), "Mul": replace(a, scale=a.scale * b, offset=a.offset * b)}
    return forms.get(op)


def ratio(a: Length, b: Length) -> int | None:
    """Returns the whole number that `a` is known to be times `b`."""
    times = a.scale // b.scale
    return (
        times if (a.scale, a.offset) == (times * b.scale, times * b.offset) and _are_alike(a.count, b.count) else None
    )


def are_equal(a: Size, b: Size) -> bool:
    """Returns whether two sizes are known to be equal for every input."""
    return ratio(a, b) == 1 if isinstance(a, Length) and isinstance(b, Length) else a == b


def _are_alike(first: Value, second: Value) -> bool:
    """Returns whether two values are computed alike. Exporters repeat a mask's nodes for each tensor it filters."""
    pairs = [(first, second)]
    for a, b in pairs:  # which grows
        if a.identity == b.identity:
            continue
        one, other = a.producer, b.producer
        if one is None or other is None or one.op_type in RANDOM or len(pairs) > _MOST_COMPARED_NODES:
            return False
        forms = [(node.op_type, node.attrs, len(node.operands)) for node in (one, other)]
        if forms[0] != forms[1] or a.position != b.position:
            return False
        pairs += zip(one.operands, other.operands, strict=True)
    return True
