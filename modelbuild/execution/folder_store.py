"""The local cache: a folder that any number of builds may use at once."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO


class FolderStore:
    """Our part of an SCons `CacheDir`. A file's modification time is when it was last used."""

    def __init__(self, cache_dir: Path) -> None:
        self.name = str(cache_dir)
        self.root = cache_dir / "modelbuild"

    def path(self, area: str, name: str) -> Path:
        return self.root / area / name[:2] / name

    def read(self, area: str, name: str) -> BinaryIO:
        path = self.path(area, name)
        with suppress(OSError):  # it may be missing, or another user's
            os.utime(path)
        return path.open("rb")

    def write(self, area: str, name: str, content: BinaryIO, size: int) -> None:
        """What is there is replaced, which is how a damaged file is mended."""
        path = self.path(area, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{os.urandom(8).hex()}.partial")
        try:
            with draft.open("wb") as file:
                shutil.copyfileobj(content, file, 1 << 20)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
