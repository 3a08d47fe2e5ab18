"""Qualcomm's compiler and emulator, each time in a fresh process.

A compiled file's bytes depend on how many sessions its process has made before. The library also prints on both
standard streams, and aborts on some models.
"""

import platform
import re
import signal
from importlib.util import find_spec
from typing import Any

from modelbuild.base.errors import BrokenInstallation, Interrupted, ModelError, missing_extra
from modelbuild.base.isolated import Crashed, Isolated
from modelbuild.runtime.session import plain_message
from modelbuild.targets.qnn.provider import Provider

_PURPOSE = "Compiling or running a model for Qualcomm's HTP"
_PLATFORM = "Linux x86_64"  # the only one with the emulator


class ProviderError(ModelError):
    """The provider refused a request, or ended without an answer. `log` is all that it has printed."""

    def __init__(self, message: str, log: str) -> None:
        super().__init__(message)
        self.log = log


def require_provider() -> None:
    """Raises an error that says what to install, unless the provider is installed."""
    if (found := f"{platform.system()} {platform.machine()}") != _PLATFORM:
        elsewhere = missing_extra("qnn", "There it")
        raise ModelError(f"{_PURPOSE} needs {_PLATFORM}, or a container of it, and this is {found}. {elsewhere}")
    if not find_spec("onnxruntime_qnn"):
        raise missing_extra("qnn", _PURPOSE)


class ProviderProcess(Isolated):
    """The provider, set to one chip."""

    def __init__(self, soc_model: int) -> None:
        require_provider()
        super().__init__(Provider)
        try:
            self.call("start", soc_model)
        except ProviderError as error:
            raise BrokenInstallation(f"onnxruntime-qnn is installed, but fails to start: {error}") from None

    def call(self, method: str, *arguments: object) -> Any:
        try:
            return super().call(method, *arguments)
        except Crashed as crash:
            if crash.status in (-signal.SIGINT, -signal.SIGKILL, -signal.SIGTERM):
                raise Interrupted(f"the process of the QNN provider was ended by signal {-crash.status}") from None
            message = f"the library crashed with status {crash.status}"
        except Exception as error:  # onnxruntime's errors have no base class of their own
            message = plain_message(str(error))
        raise ProviderError(message, re.sub(r"\x1b\[[\d;]*m", "", self.log))
