"""An `if` in a source model, for a core graph that has no control flow."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from modelbuild.base.errors import require
from modelbuild.frontends.table import number
from modelbuild.graph import Builder, Value

Branch: TypeAlias = Callable[[], Sequence[Value]]


def either(g: Builder, condition: Value, then_branch: Branch, else_branch: Branch) -> Sequence[Value]:
    """Chooses a branch. Where the condition depends on the inputs, both are computed and one is kept."""
    if condition.is_constant or condition.by_batch:
        return then_branch() if number(condition) else else_branch()
    pairs = list(zip(then_branch(), else_branch(), strict=True))
    alike = all(a.dims == b.dims and a.size for a, b in pairs)
    require(alike, lambda: f"the condition depends on the inputs, and the branches give different shapes: {pairs}")
    return [g.Where(g.Reshape(condition, shape=()), a, b) for a, b in pairs]
