"""A worker's life: a line of JSON in for each call, a line out for each report of progress, and one for its outcome."""

import gc
import json
import os
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from queue import SimpleQueue
from typing import BinaryIO

from modelbuild.base import parallel, progress
from modelbuild.base.cpython import collect_rarely, reuse_freed_memory
from modelbuild.base.writing import hashing
from modelbuild.execution.call import Preload, StageCall, perform, preload


def serve(stages: Iterable[tuple[str, str | None]]) -> None:
    requests, replies = _private_pipes()
    calls: SimpleQueue[StageCall] = SimpleQueue()
    threading.Thread(target=_listen, args=(requests, calls), daemon=True).start()
    collect_rarely()
    reuse_freed_memory()
    preload(map(Preload._make, stages))
    gc.freeze()
    gc.enable()
    _reply(replies, "ready")
    while True:
        with progress.reporting_to(lambda report: _reply(replies, report)), hashing() as digests:
            outcome = perform(calls.get())
        outcome["digests"] = digests
        if os.name == "nt":
            gc.collect()  # graphs hold mapped files, which Windows will not let the driver replace
        sys.stdout.flush()
        _reply(replies, outcome)
        gc.collect()  # graphs are cyclic. The driver has work of its own meanwhile
        gc.freeze()


def _private_pipes() -> tuple[BinaryIO, BinaryIO]:
    """Move the pipes off the standard streams, where a library's stray print would damage a reply."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


def _listen(requests: BinaryIO, calls: SimpleQueue[StageCall]) -> None:
    """The pipe closes when the driver ends, however it ends, and the worker then goes too."""
    for line in requests:
        with suppress(ValueError):  # half a line, from a driver that was killed
            if isinstance(request := json.loads(line), int):
                parallel.set_share(request)
            else:
                calls.put(request)
    os._exit(0)


def _reply(replies: BinaryIO, message: object) -> None:
    try:
        replies.write(json.dumps(message).encode() + b"\n")
        replies.flush()
    except OSError:
        os._exit(0)
