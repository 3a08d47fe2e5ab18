"""Writing a step's files whole or not at all."""

import os
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

_SECONDS_TO_ABANDON = 24 * 3600


class AtomicOutputs:
    """A draft for each of some files, of the same name, in a hidden folder beside it that no other build uses."""

    def __init__(self, files: Sequence[Path]) -> None:
        own = f"{os.getpid()}-{os.urandom(4).hex()}.partial"
        self.paths = {file: file.parent / f".{files[0].name}.partial" / own / file.name for file in files}
        self.folders = sorted({draft.parent for draft in self.paths.values()})

    def __enter__(self) -> Self:
        for folder in self.folders:
            for leftover in filter(_is_abandoned, folder.parent.glob("*")):
                shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink(missing_ok=True)
            try:
                folder.mkdir(parents=True)
            except FileNotFoundError:  # another build has just removed the hidden folder
                folder.mkdir(parents=True)
        return self

    def __exit__(self, *exception: object) -> None:
        for folder in self.folders:
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):
                folder.parent.rmdir()

    def commit(self) -> None:
        """Puts the drafts in place, from the last to the first.

        So the main file never lies among older ones, and a manifest is there before the files that it vouches for.
        """
        first, *others = self.paths
        if others:
            first.unlink(missing_ok=True)
        for file in reversed(self.paths):
            self.paths[file].replace(file)


def _is_abandoned(draft: Path) -> bool:
    """Whether the build that made this folder was killed."""
    try:
        if os.name == "posix":  # elsewhere this call would end the process
            os.kill(int(draft.name.partition("-")[0]), 0)
        return time.time() - draft.stat().st_mtime > _SECONDS_TO_ABANDON
    except (ProcessLookupError, ValueError, OverflowError):
        return True
    except OSError:
        return False
