"""An object in a process of its own, for a native library that may abort, print, or keep state between uses.

This file is that process too. It and the object's file run as scripts, so neither may import modelbuild.
"""

import builtins
import inspect
import os
import pickle
import runpy
import signal
import subprocess
import sys
import threading
import weakref
from contextlib import ExitStack, suppress
from tempfile import TemporaryFile
from typing import Any


class Crashed(Exception):
    """The process ended without an answer."""

    def __init__(self, status: int) -> None:
        super().__init__(signal.strsignal(-status) if status < 0 else f"exit status {status}")
        self.status = status


class Isolated:
    """Makes an instance of `served` in a new process, which ends with `close` or when this object is collected."""

    def __init__(self, served: type) -> None:
        self._one_call = threading.Lock()
        with ExitStack() as stack:
            self._log = stack.enter_context(TemporaryFile())
            self.process = subprocess.Popen(
                [sys.executable, "-P", __file__, inspect.getfile(served), served.__name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            )
            stack.enter_context(suppress(BrokenPipeError))  # from the rest of a request that a crash left unread
            stack.enter_context(self.process)
            stack.callback(self.process.kill)
            self.close = weakref.finalize(self, stack.pop_all().close)

    @property
    def log(self) -> str:
        """All that the process has printed."""
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    def call(self, method: str, *arguments: object) -> Any:
        """Calls a method there. An error of a built-in class is raised here as it is, and any other as RuntimeError."""
        assert self.process.stdin
        assert self.process.stdout
        with self._one_call:
            with suppress(BrokenPipeError):  # the missing reply explains it
                pickle.dump((method, *arguments), self.process.stdin)
                self.process.stdin.flush()
            try:
                result, error = pickle.load(self.process.stdout)
            except (EOFError, pickle.UnpicklingError):
                raise Crashed(self.process.wait()) from None
        if error:
            raise error
        return result


def _serve(file: str, name: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that a library's stray print cannot damage a reply
    served = runpy.run_path(file)[name]()
    reply: tuple[Any, Exception | None]
    with suppress(EOFError, BrokenPipeError):
        while True:
            method, *arguments = pickle.load(sys.stdin.buffer)
            try:
                reply = getattr(served, method)(*arguments), None
            except Exception as error:
                reply = None, error if type(error).__module__ == builtins.__name__ else RuntimeError(str(error))
            pickle.dump(reply, replies)
            replies.flush()


if __name__ == "__main__":
    _serve(*sys.argv[1:])
