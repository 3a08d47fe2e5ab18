"""Tables of functions by operator."""

from collections.abc import Callable
from typing import TypeVar

Rule = TypeVar("Rule")


class Rules(dict[str, Rule]):
    def of(self, *ops: str) -> Callable[[Rule], Rule]:
        """A decorator that enters a function for these operators."""

        def register(rule: Rule) -> Rule:
            self.update(dict.fromkeys(ops, rule))
            return rule

        return register
