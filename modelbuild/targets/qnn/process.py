"""Qualcomm's compiler and emulator, each time in a fresh process.

A compiled file's bytes depend on how many sessions its process has made before. The library also prints on both
standard streams, and aborts on some models.
"""

import os
import pickle
import platform
import re
import signal
import subprocess
import sys
import weakref
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from tempfile import TemporaryFile
from typing import Any

from modelbuild.base.errors import BrokenInstallation, Interrupted, ModelError, missing_extra
from modelbuild.runtime.session import plain_message
from modelbuild.targets.qnn import provider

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


class ProviderProcess:
    """The provider, set to one chip. The process ends with `close`, or when this object is collected."""

    def __init__(self, soc_model: int) -> None:
        require_provider()
        with ExitStack() as stack:
            self._log = stack.enter_context(TemporaryFile())
            self._process = subprocess.Popen(
                [sys.executable, "-P", provider.__file__, str(soc_model)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            )
            stack.enter_context(suppress(BrokenPipeError))  # from the rest of a request that a crash left unread
            stack.enter_context(self._process)
            stack.callback(self._process.kill)
            self.close = weakref.finalize(self, stack.pop_all().close)
        try:
            self._reply()
        except ProviderError as error:
            reason = error.log.strip().rpartition("\n")[2] or error
            raise BrokenInstallation(f"onnxruntime-qnn is installed, but fails to start: {reason}") from None

    def call(self, method: str, *arguments: object) -> Any:
        """Calls a method of the script's `_Provider`."""
        assert self._process.stdin
        with suppress(BrokenPipeError):  # the missing reply explains it
            pickle.dump((method, *arguments), self._process.stdin)
            self._process.stdin.flush()
        return self._reply()

    def _reply(self) -> Any:
        assert self._process.stdout
        try:
            result, error = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            if (status := self._process.wait()) in (-signal.SIGINT, -signal.SIGKILL, -signal.SIGTERM):
                raise Interrupted(f"the process of the QNN provider was ended by signal {-status}") from None
            result, error = None, f"the library crashed with status {status}"
        if error is None:
            return result
        self._log.seek(0)
        raise ProviderError(
            plain_message(error), re.sub(r"\x1b\[[\d;]*m", "", self._log.read().decode(errors="replace"))
        )
