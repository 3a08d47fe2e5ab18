"""The debug log, which says why steps run and why patterns do not fuse. It imports `logging` only on use."""

from modelbuild.base.messages import displayable

_NAME = "modelbuild"


def configure(*, verbose: bool) -> None:
    """Sends the log to standard error if it is wanted. Otherwise it is left to the host program's own settings."""
    if not verbose:
        return
    import logging

    class Formatter(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return displayable(f"{record.name}: {record.getMessage()}")

    if not (log := logging.getLogger(_NAME)).handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(Formatter())
        log.addHandler(handler)
        log.setLevel(logging.DEBUG)


def is_verbose() -> bool:
    import logging

    log = logging.getLogger(_NAME)
    return bool(log.handlers) and log.isEnabledFor(logging.DEBUG)
