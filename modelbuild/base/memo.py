"""Making something once for each key."""

from collections.abc import Callable, Hashable
from typing import TypeVar

T = TypeVar("T")


class Memo(dict[Hashable, T]):
    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Returns what is stored under the key, and makes it the first time."""
        if key not in self:
            self[key] = make()
        return self[key]
