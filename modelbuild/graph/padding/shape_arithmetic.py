"""Core operators on shapes that hold a length, worked out entry by entry while the model is read."""

import math
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from modelbuild.graph import Builder, Value, folding
from modelbuild.graph.operators.elementwise import COMPARISONS
from modelbuild.graph.padding.lengths import Size, bounds, combined
from modelbuild.graph.padding.tensors import Sizes, entries_of, sizes_tensor
from modelbuild.graph.table import OPERATORS

_MOVES = frozenset({"Concat", "Gather", "Identity", "Reshape", "Slice", "Split", "Tile", "Transpose", "Where"})
_ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div", "Min", "Max"})
_REDUCTIONS = {"ReduceSum": "Add", "ReduceProd": "Mul", "ReduceMin": "Min", "ReduceMax": "Max"}
_MOST_ENTRIES = 64  # a larger result is data, and no shape


def applied(g: Builder, op: str, operands: Sequence[Value], attrs: Mapping[str, Any]) -> Sequence[Value] | None:
    """Returns a node's results, or None if they are ordinary tensors that the graph must compute."""
    if not all(value.is_constant or isinstance(value, Sizes) for value in operands):
        return None
    (dims, element), *_ = OPERATORS[op].signature(*operands, **attrs).results
    if max(math.prod(dims), *(value.size for value in operands)) > _MOST_ENTRIES:
        return None
    if op in _MOVES:
        return _moved(g, op, operands, attrs, element)
    if op in _ARITHMETIC or op in COMPARISONS:
        pairs = list(np.broadcast(*(np.array(entries_of(value), object).reshape(value.dims) for value in operands)))
        found = [_compared(g, op, *pair) if op in COMPARISONS else combined(g, op, *pair) for pair in pairs]
        entries = [entry for entry in found if entry is not None]
        return [sizes_tensor(g, entries, dims, element)] if len(entries) == len(found) else None
    if op in _REDUCTIONS and math.prod(dims) == 1:
        return [
            sizes_tensor(g, [reduce(partial(combined, g, _REDUCTIONS[op]), entries_of(operands[0]))], dims, element)
        ]
    if op == "Cast" and element.name in ("int32", "int64"):
        return [sizes_tensor(g, entries_of(operands[0]), dims, element)]
    return None


def _moved(
    g: Builder, op: str, operands: Sequence[Value], attrs: Mapping[str, Any], element: np.dtype[Any]
) -> Sequence[Value] | None:
    """Moves a number for each entry by folding, and looks the entries up again."""
    selector = {"Gather": 1, "Where": 0}.get(op)
    if selector is not None and not operands[selector].is_constant:
        return None
    pool: list[Size] = []
    numbered = list(operands)
    for position, value in enumerate(operands):
        if position != selector:
            numbered[position] = g.constant(len(pool) + np.arange(value.size).reshape(value.dims))
            pool += entries_of(value)
    results = g.apply(op, *numbered, **attrs)
    return [sizes_tensor(g, [pool[at] for at in result.array.flat], result.dims, element) for result in results]


def _compared(g: Builder, op: str, a: Size, b: Size) -> bool | None:
    """Returns what a comparison gives for every input, if that is known."""
    low, high = bounds(combined(g, "Sub", a, b))
    differences = np.array([low, high, min(max(0, low), high)])
    outcomes = set(folding.evaluate(op, [differences, np.array(0)], {})[0].tolist())
    return outcomes.pop() if len(outcomes) == 1 else None
