"""The debug log, which says why steps run and why patterns do not fuse."""

import logging

from modelbuild.base.messages import displayable

_ROOT = logging.getLogger("modelbuild")


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return displayable(f"{record.name}: {record.getMessage()}")


def configure(*, verbose: bool) -> None:
    """Sends the log to standard error if it is wanted. Otherwise it is left to the host program's own settings."""
    if verbose and not _ROOT.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(_Formatter())
        _ROOT.addHandler(handler)
        _ROOT.setLevel(logging.DEBUG)


def is_verbose() -> bool:
    return bool(_ROOT.handlers) and _ROOT.isEnabledFor(logging.DEBUG)
