"""Every file that a step reads: those it is given, those in its folders, and the weights that its models name."""

import hashlib
import json
import os
import re
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from modelbuild import wire
from modelbuild.execution.memo import Memo, is_file, sha256
from modelbuild.execution.scripts import imports_of, is_script
from modelbuild.plan.step import Step

_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx", "__pycache__")
_SAVED_MODEL_PARTS = ("assets", "variables")
# ONNX names an external file in a pair of strings whose key is "location". Searching for that pair's encoding finds it
# at any depth of subgraph or function, and far sooner than a walk of the nodes. A chance match only adds a dependency.
_LOCATION = re.compile(rb"\n\x08location(?=\x12)")
_SHARED_BLOB = re.compile(r"/blobs/([0-9a-f]{2})/\1[0-9a-f]{62}\Z")


def files_of(step: Step, given: Path, memo: Memo) -> list[Path]:
    """The files that one of a step's inputs stands for. Some may not exist."""
    return files_of_model(given, memo) if given in step.models or given.is_dir() else [given]


def files_of_model(given: Path, memo: Memo) -> list[Path]:
    """A folder's files, a model with the weights that lie beside it, or a script with the modules that do."""
    if given.is_dir():
        return files_under(given)
    if not given.exists():
        return [given]
    if is_script(given):
        return imports_of(given, memo).files
    if given.name.startswith("saved_model."):
        parts = filter(Path.is_dir, map(given.with_name, _SAVED_MODEL_PARTS))
        return [given, *(file for part in parts for file in files_under(part))]
    return [given, *filter(None, (external_file(given, place) for place in memo.fact(given, "locations", _locations)))]


def source_digest(sources: Sequence[Path], options: Mapping[str, Any]) -> str:
    """Digests a model's files and the options that it is read with. Locks hold this, so the recipe may never change."""
    files = [file for source in sources for file in files_of_model(source, Memo()) if is_file(file)]
    given = {name: value for name, value in options.items() if value is not None}
    return hashlib.sha256(json.dumps([sorted(map(sha256, files)), given], sort_keys=True).encode()).hexdigest()


def external_file(model: Path, location: str) -> Path | None:
    """The file that a model names for its weights, or None if its path or a link leads out of the model's folder.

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
    """Whether a file in a folder of the user's is data, and neither their file manager's nor a lock."""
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


def _locations(model: Path) -> list[str]:
    content = wire.mapped(model)
    found = set()
    for match in _LOCATION.finditer(content):
        try:
            found.add(bytes(next(wire.fields(content[match.end() :])).payload).decode())
        except (wire.WireError, UnicodeDecodeError):
            continue
    return sorted(found)
