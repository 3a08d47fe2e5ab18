"""Where, on a processor that cannot select."""

import numpy as np

from modelbuild.graph import Builder, Value

_LARGEST = float(np.finfo(np.float32).max)


def where_by_bounds(g: Builder, condition: Value, a: Value, b: Value) -> Value:
    """Clamps the branch that is not taken to the lowest float, and takes the maximum. The branches must be finite."""
    gate = g.Mul(g.Sub(g.Mul(g.Cast(condition, to=a.element), 2), 1), _LARGEST)
    return g.Max(g.Min(gate, a), g.Min(g.Neg(gate), b))
