"""Where, on runtimes or processors that cannot select."""

import numpy as np

from modelbuild.graph import Builder, Value

_LARGEST = float(np.finfo(np.float32).max)


def where_by_bounds(g: Builder, condition: Value, a: Value, b: Value, *, bound: float = _LARGEST) -> Value:
    """Clamp the branch that is not taken to `-bound`, and take the maximum. Masks of 0 would turn infinity into NaN.

    With an infinite bound, infinities come through in either branch. A NaN never does: it is hidden only by a Min that
    returns its other operand, and that loses a selected NaN too.
    """
    gate = g.Mul(g.Sub(g.Mul(g.Cast(condition, to=a.element), 2), 1), bound)
    return g.Max(g.Min(gate, a), g.Min(g.Neg(gate), b))
