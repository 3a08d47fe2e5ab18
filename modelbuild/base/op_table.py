"""The one kind of registry: an entry for each operator, filled in by decorators."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
Key = TypeVar("Key", bound=Hashable)
Entry = TypeVar("Entry")


class OpTable(dict[Key, Entry]):
    """Maps operators to entries. A second entry for one operator is an error, unless it overrides the first."""

    def add(self, ops: Iterable[Key], entry: Entry, *, override: bool = False) -> None:
        for op in ops:
            if op in self and not override:
                raise ValueError(f"{op} is registered twice. Pass override=True to replace the first entry.")
            self[op] = entry

    def register(
        self, *ops: Key, entry: Callable[[Any], Entry] = lambda function: function, override: bool = False
    ) -> Callable[[F], F]:
        """Returns a decorator that enters a function for these operators, or what `entry` makes of it."""

        def enter(function: F) -> F:
            self.add(ops, entry(function), override=override)
            return function

        return enter
