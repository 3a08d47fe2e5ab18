"""The rewrite that an operator gets where a target says nothing of it. No chain of these returns to its start."""

from collections.abc import Callable
from typing import Any

from modelbuild.graph.table import F

STANDARD: dict[str, Callable[..., Any]] = {}


def standard(op: str) -> Callable[[F], F]:
    def register(rewrite: F) -> F:
        STANDARD[op] = rewrite
        return rewrite

    return register
