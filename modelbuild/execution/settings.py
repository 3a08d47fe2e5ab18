"""Where steps run and where their results are kept. None of this changes a result."""

from collections.abc import Callable
from pathlib import Path
from typing import Self

from modelbuild.base.errors import UsageError
from modelbuild.base.frozen import frozen

# Each is a construction variable that defaults to the environment variable of its name.
VARIABLES = (
    "MODELBUILD_PYTHON",
    "MODELBUILD_CLUSTER",
    "MODELBUILD_REMOTE_CACHE",
    "MODELBUILD_REMOTE_CACHE_TOKEN",
    "MODELBUILD_REMOTE_CACHE_READ_ONLY",
    "MODELBUILD_TIMEOUT",
    "MODELBUILD_VERBOSE",
)
_DEFAULT_TIMEOUT = 10.0


@frozen
class Remote:
    url: str
    token: str
    read_only: bool


@frozen
class Settings:
    python: str = ""  # empty for the driver's own
    cluster: str = ""
    remote: Remote | None = None
    timeout: float = _DEFAULT_TIMEOUT  # in seconds, for a server to answer
    verbose: bool = False
    cache_dir: Path | None = None
    cache_read_only: bool = False
    jobs: int = 1

    @classmethod
    def from_variables(cls, lookup: Callable[[str], str]) -> Self:
        python, cluster, url, token, read_only, timeout, verbose = (lookup(name).strip() for name in VARIABLES)
        remote = Remote(url, token, _is_on(read_only)) if url else None
        return cls(python, cluster, remote, _seconds(timeout) if timeout else _DEFAULT_TIMEOUT, _is_on(verbose))


def _is_on(text: str) -> bool:
    return text.lower() not in ("", "0", "false", "no", "off")


def _seconds(text: str) -> float:
    try:
        if 0 < (seconds := float(text)) < 1e6:
            return seconds
    except ValueError:
        pass
    raise UsageError(f"MODELBUILD_TIMEOUT is {text!r}; it must be a number of seconds above zero")
