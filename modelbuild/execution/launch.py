"""The script that starts a worker: `python -P launch.py`.

It waits for a line with the search path and the stages to import, and so can start before the driver has signed any
code. It loads the copy of modelbuild that it lies in, since that is the code that the driver signed. The folder around
that copy stays off the search path, as it may hold another interpreter's libraries.
"""

import gc
import importlib.util
import json
import signal
import sys
from pathlib import Path

# Every worker needs these, and no signature covers the standard library, so they need not wait for the driver.
_STANDARD_MODULES = ("dataclasses", "hashlib", "queue", "typing")


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends a worker at once, and silently
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])  # which the pool has held back until now
    gc.disable()  # until the worker sets its own rate. What imports make lives on
    for name in _STANDARD_MODULES:
        importlib.import_module(name)
    if not (order := sys.stdin.readline()):
        return  # the build had no need of it
    sys.path[:], stages = json.loads(order)
    spec = importlib.util.spec_from_file_location("modelbuild", Path(__file__).parent.parent / "__init__.py")
    assert spec
    assert spec.loader
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])

    from modelbuild.base.cpython import with_room_for_frames
    from modelbuild.execution import worker

    with_room_for_frames(lambda: worker.serve(stages))


if __name__ == "__main__":
    main()
