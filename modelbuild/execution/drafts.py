"""Writing a step's files whole or not at all."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Self


class Drafts:
    """A stand-in for each of some files, of the same name, in a hidden folder beside it.

    The folder's name is fixed, so that what a killed build leaves is cleared by the next.
    """

    def __init__(self, files: Sequence[Path]) -> None:
        self.paths = {file: file.parent / f".{files[0].name}.partial" / file.name for file in files}
        self.folders = sorted({draft.parent for draft in self.paths.values()})

    def __enter__(self) -> Self:
        self._clear()
        for folder in self.folders:
            folder.mkdir(parents=True)
        return self

    def __exit__(self, *exception: object) -> None:
        self._clear()

    def commit(self) -> None:
        """Put the drafts in place. The first file goes first and comes last, so it never lies among older ones."""
        first, *others = self.paths
        if others:
            first.unlink(missing_ok=True)
        for file in (*others, first):
            self.paths[file].replace(file)

    def _clear(self) -> None:
        for folder in self.folders:
            shutil.rmtree(folder, ignore_errors=True)
