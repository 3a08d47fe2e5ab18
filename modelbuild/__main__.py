"""`python -m modelbuild`, and the `modelbuild` script."""

import gc
import sys

from modelbuild.base.collector import collect_rarely


def program() -> None:
    collect_rarely()  # before the imports, whose objects all live on
    from modelbuild.cli import main

    status = main()
    gc.freeze()  # or Python would search them all for garbage as it exits
    sys.exit(status)


if __name__ == "__main__":
    program()
