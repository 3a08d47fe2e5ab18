"""`python -m modelbuild`, and the `modelbuild` script."""

import gc
import os
import sys

from modelbuild.base.cpython import collect_rarely, with_room_for_frames


def program() -> None:
    collect_rarely()  # before the imports, whose objects all live on
    from modelbuild.base.parallel import ONE_BLAS_THREAD
    from modelbuild.cli import main

    if sys.argv[1:2] in (["convert"], ["check"]):  # which run their samples in parallel, as a worker does
        os.environ.update(ONE_BLAS_THREAD | dict(os.environ))
    status = with_room_for_frames(main)
    gc.freeze()  # or Python would search them all for garbage as it exits
    sys.exit(status)


if __name__ == "__main__":
    program()
