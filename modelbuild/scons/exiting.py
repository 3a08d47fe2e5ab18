"""Ending the SCons process without taking its graph apart, which takes longer than checking that it is up to date."""

import gc
import sys
from itertools import chain
from types import FunctionType

from modelbuild.base.cpython import meet_open_files
from modelbuild.base.open_files import open_for_writing

# Their finalizers would find the signatures saved and the workers ended, or only close a file.
# From Python 3.12 on, a temporary file's may also have a closed file to remove.
_FINISHED = ("SCons.dblite", "subprocess", "zipfile", *["tempfile"] * (sys.version_info < (3, 12)))


def skip_last_collection() -> None:
    """Leaves cyclic garbage to the operating system, unless some of it may have a file to flush or other work to do."""
    if _may_have_open_files():
        meet_open_files()
    elif not _has_finalizers():
        gc.freeze()


def _may_have_open_files() -> bool:
    if not (descriptors := open_for_writing()):
        return descriptors is None
    from modelbuild.execution import processes

    return not descriptors <= processes.descriptors()


def _has_finalizers() -> bool:
    """Looks at the classes first, since there are far fewer of those than of objects."""
    kinds: set[type] = set()
    found: set[type] = {object}
    while found := set(chain.from_iterable(map(type.__subclasses__, found))) - kinds:
        kinds |= found
    own = [kind for kind in kinds if "__del__" in kind.__dict__ and type(kind.__dict__["__del__"]) is FunctionType]
    suspects = tuple(kind for kind in own if kind.__module__ not in _FINISHED)
    return bool(suspects) and any(issubclass(kind, suspects) for kind in set(map(type, gc.get_objects())))
