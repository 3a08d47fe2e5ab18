"""Ending the SCons process without taking its graph apart, which takes longer than checking that it is up to date."""

import gc
from types import FunctionType

_FINISHED = ("SCons.dblite", "subprocess")  # whose finalizers would find the signatures saved, and the workers ended


def skip_last_collection() -> None:
    """Leaves cyclic garbage to the operating system, unless a finalizer has work to do, as a temporary file's has."""
    kinds = set(map(type, gc.get_objects()))
    if all(kind.__module__ in _FINISHED for kind in kinds if isinstance(getattr(kind, "__del__", None), FunctionType)):
        gc.freeze()
