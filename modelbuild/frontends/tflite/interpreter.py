"""LiteRT's interpreter, in a process of its own, since a file that it does not expect can make it abort.

This file is that process too. It is run as a script, so it imports nothing of modelbuild.
"""

import os
import pickle
import subprocess
import sys
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import IO, Any


class Crashed(Exception):
    """The process ended. The argument is its status."""


class Interpreter:
    """Runs the first subgraph of a model. What LiteRT raises is raised again here."""

    def __init__(self, chunks: Sequence[bytes | memoryview], *, xnnpack: bool) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        )
        weakref.finalize(self, _end, self._process)
        self.version: str = self._ask((sum(map(len, chunks)), xnnpack), chunks)

    def run(self, feeds: Mapping[int, Any], fetches: Sequence[int]) -> list[Any]:
        """Returns some tensors' arrays, from a run that starts with each variable tensor at zero unless it is fed."""
        return list(self._ask((feeds, fetches)))

    def _ask(self, request: object, chunks: Sequence[bytes | memoryview] = ()) -> Any:
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        try:
            self._process.stdin.writelines([pickle.dumps(request), *chunks])
            self._process.stdin.flush()
            reply = pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise Crashed(self._process.wait()) from None
        if isinstance(reply, Exception):
            raise reply
        return reply


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), process:
        process.kill()


def _replies(requests: IO[bytes]) -> Iterator[object]:
    size, xnnpack = pickle.load(requests)
    content = requests.read(size)

    import ai_edge_litert
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = OpResolverType.BUILTIN if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=resolver)
    inputs = {port["index"] for port in interpreter.get_input_details()}
    yield ai_edge_litert.__version__
    while True:
        feeds, fetches = pickle.load(requests)
        for index in inputs:
            interpreter.resize_tensor_input(index, feeds[index].shape)
        interpreter.allocate_tensors()
        interpreter.reset_all_variables()
        for index, array in feeds.items():
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        yield [interpreter.get_tensor(index) for index in fetches]


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that a library's stray print cannot damage a reply
    try:
        for reply in _replies(sys.stdin.buffer):
            pickle.dump(reply, replies)
            replies.flush()
    except (ImportError, MemoryError, RuntimeError, ValueError) as error:
        pickle.dump(error, replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
