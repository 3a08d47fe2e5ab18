"""Ending the SCons process without taking its graph apart, which takes longer than checking that it is up to date."""

import gc
import os
import sys
from itertools import chain
from types import FunctionType

# Their finalizers would find the signatures saved and the workers ended, or only close a file.
# From Python 3.12 on, a temporary file's may also have a closed file to remove.
_FINISHED = ("SCons.dblite", "subprocess", "zipfile", *["tempfile"] * (sys.version_info < (3, 12)))
_DESCRIPTORS = "/dev/fd"
_STANDARD_STREAMS = {0, 1, 2}


def skip_last_collection() -> None:
    """Leaves cyclic garbage to the operating system, unless some of it may have a file to flush or other work to do."""
    if _may_have_open_files():
        # Python flushes a file in a cycle only if a collection has met it before, and `collect_rarely` has held
        # those back.
        gc.collect(0)
    elif not _has_finalizers():
        gc.freeze()


def _may_have_open_files() -> bool:
    try:
        listed = set(map(int, os.listdir(_DESCRIPTORS)))  # noqa: PTH208 - these are numbers
    except OSError:  # as on Windows
        return True
    if not (others := set(filter(_is_open, listed - _STANDARD_STREAMS))):
        return len(listed) <= len(_STANDARD_STREAMS)  # a true list has the listing's own descriptor
    from modelbuild.execution import processes

    return not others <= processes.descriptors()


def _is_open(descriptor: int) -> bool:
    try:
        os.fstat(descriptor)
    except OSError:
        return False
    return True


def _has_finalizers() -> bool:
    """Looks at the classes first, since there are far fewer of those than of objects."""
    kinds: set[type] = set()
    found: set[type] = {object}
    while found := set(chain.from_iterable(map(type.__subclasses__, found))) - kinds:
        kinds |= found
    own = [kind for kind in kinds if "__del__" in kind.__dict__ and type(kind.__dict__["__del__"]) is FunctionType]
    suspects = tuple(kind for kind in own if kind.__module__ not in _FINISHED)
    return bool(suspects) and any(issubclass(kind, suspects) for kind in set(map(type, gc.get_objects())))
