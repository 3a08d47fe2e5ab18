"""An `if` in a source model, for a core graph that has no control flow."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from modelbuild.frontends.table import number
from modelbuild.graph import Builder, Value
from modelbuild.graph.padding.movement import chosen

Branch: TypeAlias = Callable[[], Sequence[Value]]


def either(g: Builder, condition: Value, then_branch: Branch, else_branch: Branch) -> Sequence[Value]:
    """Chooses a branch. Where the condition depends on the inputs, both are computed and one is kept."""
    if condition.is_constant or condition.by_batch:
        return then_branch() if number(condition) else else_branch()
    flag = g.Reshape(condition, shape=())
    return [chosen(g, flag, a, b) for a, b in zip(then_branch(), else_branch(), strict=True)]
