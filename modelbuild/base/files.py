"""Finding users' files: those in a folder, and those that a model names."""

import os
import re
from collections import deque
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
    """Lists the visible files of a folder and its subfolders, sorted by path. A broken link is listed as a file.

    Links are followed, but each folder is read once, and a link up to a folder that holds the link is passed over.
    """
    files: list[Path] = []
    real_top = top.resolve()
    visited = set(real_top.parents)
    pending = deque([(top, real_top)])
    while pending:
        folder, real = pending.popleft()
        if real in visited:
            continue
        visited.add(real)
        for path in sorted(path for path in folder.iterdir() if is_visible(path.name)):
            if not path.is_dir():
                files.append(path)
            elif not path.is_symlink():
                pending.appendleft((path, path.resolve()))
            elif not real.is_relative_to(target := path.resolve()):
                pending.append((path, target))  # last, so that a folder is listed under its own name if it has one
    return sorted(files, key=lambda file: file.parts)
