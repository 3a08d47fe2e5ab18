"""Finding users' files: those in a folder, and those that a model names."""

import os
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx", "__pycache__")
_SHARED_BLOB = re.compile(r"/blobs/([0-9a-f]{2})/\1[0-9a-f]{62}\Z")


def external_file(model: Path, location: str) -> Path | None:
    """Returns the weight file that a model names, or None if its path or a link leads out of the model's folder.

    Where the model is itself a link, as in a download cache, the folder that it really lies in counts too. So does the
    store that all the models of one Hugging Face cache share.
    """
    relative = PureWindowsPath(location)  # which knows both kinds of separator
    if not relative.parts or relative.anchor or ".." in relative.parts or "\0" in location:
        return None
    file = model.parent.joinpath(*relative.parts)
    real, folder, real_model = (Path(os.path.realpath(path)) for path in (file, model.parent, model))
    is_shared = _SHARED_BLOB.search(real.as_posix()) and real_model.is_relative_to(real.parents[2])
    return file if real.is_relative_to(folder) or real.is_relative_to(real_model.parent) or is_shared else None


def is_visible(name: str) -> bool:
    """Returns whether a file is the user's data, and not a file manager's file or a lock."""
    return not name.startswith(".") and name.lower() not in _CLUTTER and not name.lower().endswith(".lock")


def files_under(top: Path) -> list[Path]:
    """Lists the visible files of a folder and its subfolders, sorted by path. A broken link is listed as a file."""
    return sorted((file for _, files in _walk(top) for file in files), key=lambda file: file.parts)


def folders_under(top: Path) -> list[Path]:
    """Lists the folders that `files_under` reads, empty ones and `top` too."""
    return [folder for folder, _ in _walk(top)]


def _walk(top: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Follows links, but reads each folder once, and passes over a link up to a folder that holds the link."""
    real_top = top.resolve()
    visited = set(real_top.parents)
    pending = deque([(top, real_top)])
    while pending:
        folder, real = pending.popleft()
        if real in visited:
            continue
        visited.add(real)
        files = []
        for path in sorted(path for path in folder.iterdir() if is_visible(path.name)):
            if not path.is_dir():
                files.append(path)
            elif not path.is_symlink():
                pending.appendleft((path, path.resolve()))
            elif not real.is_relative_to(target := path.resolve()):
                pending.append((path, target))  # last, so that a folder is listed under its own name if it has one
        yield folder, files
