"""Importing onnx-ir without SymPy, which it needs only for symbolic sizes. The core graph has none, and that import
is a seventh of a small model's cold build.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any


class _StandIn(ModuleType):
    """Forwards to SymPy, which is imported when one of its names is first put to use."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get("sympy") is self:  # onnx-ir is still loading, and only fills a table of functions
            return lambda *arguments: getattr(self, name)(*arguments)
        return getattr(import_module("sympy"), name)


@contextmanager
def sympy_put_off() -> Iterator[None]:
    """What is imported inside gets the stand-in. What is imported later gets SymPy itself."""
    stand_in = _StandIn("sympy")
    sys.modules.setdefault("sympy", stand_in)
    try:
        yield
    finally:
        if sys.modules["sympy"] is stand_in:
            del sys.modules["sympy"]
