"""Telling whether a process that is about to end may still have something to write."""

import os

_DESCRIPTORS = "/dev/fd"
_STANDARD_STREAMS = {0, 1, 2}


def open_for_writing() -> set[int] | None:
    """Returns those descriptors, without the standard streams, or None where the system does not list them."""
    try:
        listed = set(map(int, os.listdir(_DESCRIPTORS)))  # noqa: PTH208 - these are numbers
    except OSError:  # as on Windows
        return None
    is_whole = len(listed) > len(_STANDARD_STREAMS)  # a true list has the listing's own descriptor
    return set(filter(_is_writable, listed - _STANDARD_STREAMS)) if is_whole else None


def _is_writable(descriptor: int) -> bool:
    import fcntl

    try:
        return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
    except OSError:
        return False
