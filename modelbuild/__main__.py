"""`python -m modelbuild`, and the `modelbuild` script."""

import atexit
import os
import sys
from contextlib import suppress

from modelbuild.base.cpython import collect_rarely, meet_open_files, reuse_freed_memory, with_room_for_frames
from modelbuild.base.open_files import open_for_writing


def program() -> None:
    collect_rarely()  # before the imports, whose objects all live on
    reuse_freed_memory()
    from modelbuild.base.parallel import ONE_BLAS_THREAD
    from modelbuild.cli import main

    if sys.argv[1:2] in (["convert"], ["check"]):  # which run their samples in parallel, as a worker does
        os.environ.update(ONE_BLAS_THREAD | dict(os.environ))
    status = None
    atexit.register(lambda: _leave(status))  # first, so that it runs after any library's own handler
    status = with_room_for_frames(main)
    sys.exit(status)


def _leave(status: int | None) -> None:
    """Ends the process without unloading its libraries, unless a user's reader may have left a file to flush."""
    if status is None or open_for_writing() != set():
        meet_open_files()
        return
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


if __name__ == "__main__":
    program()
