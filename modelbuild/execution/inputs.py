"""Every file that a step reads: those it is given, those in its folders, and the weights that its models name."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from modelbuild import wire
from modelbuild.execution.memo import Memo
from modelbuild.plan.step import Step

_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx", "__pycache__")
_SAVED_MODEL_PARTS = ("variables", "assets")
# ONNX names an external file in a pair of strings whose key is "location". Searching for that pair's encoding finds it
# at any depth of subgraph or function, and far sooner than a walk of the nodes. A chance match only adds a dependency.
_LOCATION = re.compile(rb"\n\x08location(?=\x12)")


def files_of(step: Step, given: Path, memo: Memo) -> list[Path]:
    """The files that one of a step's inputs stands for. Some may not exist."""
    return files_of_model(given, memo) if given in step.models or given.is_dir() else [given]


def files_of_model(given: Path, memo: Memo) -> list[Path]:
    """A folder's files, or a file with the weights that lie beside it."""
    if given.is_dir():
        return sorted(_members(given))
    if not given.exists():
        return [given]
    if given.name.startswith("saved_model."):
        return [given, *sorted(file for part in _SAVED_MODEL_PARTS for file in _members(given.with_name(part)))]
    return [given, *filter(None, (external_file(given, place) for place in memo.fact(given, "locations", _locations)))]


def external_file(model: Path, location: str) -> Path | None:
    """The file that a model names for its weights, or None if its path or a link leads out of the model's folder.

    Where the model is itself a link, as in a download cache, the folder that it really lies in counts too.
    """
    relative = PureWindowsPath(location)  # which knows both kinds of separator
    if not relative.parts or relative.anchor or ".." in relative.parts or "\0" in location:
        return None
    file = model.parent.joinpath(*relative.parts)
    real, folder, real_model = (Path(os.path.realpath(path)) for path in (file, model.parent, model))
    return file if real.is_relative_to(folder) or real.is_relative_to(real_model.parent) else None


def is_visible(name: str) -> bool:
    """Whether a file in a folder of the user's is theirs, and not their file manager's."""
    return not name.startswith(".") and name.lower() not in _CLUTTER


def _members(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = filter(is_visible, folders)
        yield from (Path(parent, name) for name in names if is_visible(name))


def _locations(model: Path) -> list[str]:
    content = wire.mapped(model)
    found = set()
    for match in _LOCATION.finditer(content):
        try:
            found.add(bytes(next(wire.fields(content[match.end() :])).payload).decode())
        except (wire.WireError, UnicodeDecodeError):
            continue
    return sorted(found)
