"""Users' own Python modules, kept apart for each model that one process reads."""

import importlib
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from modelbuild.base.cpython import meet_open_files
from modelbuild.base.errors import ModelError
from modelbuild.base.files import files_under
from modelbuild.base.mentions import mention
from modelbuild.base.scripts import imported_names, imports_of, is_script

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_BUILT_IN = {"modelbuild", *sys.stdlib_module_names}


@contextmanager
def isolated(readers: Sequence[Path]) -> Iterator[None]:
    """Lets readers import the modules beside them, and forgets those modules afterwards.

    Raises if they imported one that the step's signature does not cover, since an edit of it would go unnoticed.
    """
    search_path, bytecode, before = sys.path.copy(), (sys.pycache_prefix, sys.dont_write_bytecode), set(sys.modules)
    sys.path += [str(reader.parent) for reader in readers]
    # Python trusts stored bytecode by size and whole seconds, which a quick edit can leave as they were.
    sys.pycache_prefix, sys.dont_write_bytecode = os.devnull, True
    importlib.invalidate_caches()
    try:
        yield
    finally:
        meet_open_files()
        own = [name for name in sys.modules.keys() - before if _is_users(name)]
        imported = [Path(file) for name in own if (file := getattr(sys.modules.pop(name), "__file__", None))]
        sys.path[:], (sys.pycache_prefix, sys.dont_write_bytecode) = search_path, bytecode
    tracked = {file.resolve() for reader in readers for file in _files_of(reader)}
    if untracked := sorted(file for file in imported if file.resolve() not in tracked):
        raise ModelError(
            f"a reader imports {untracked[0]}, so a change to that file must rebuild the model. "
            f"Add the file, or its package's folder, to {mention('readers')}."
        )


def _files_of(reader: Path) -> list[Path]:
    if is_script(reader):
        return imports_of(reader, imported_names).files
    return files_under(reader) if reader.is_dir() else [reader]


def _is_users(name: str) -> bool:
    module = sys.modules[name]
    places = [getattr(module, "__file__", None), *getattr(module, "__dict__", {}).get("__path__", ())]
    paths = [Path(place) for place in places if isinstance(place, str) and os.path.exists(place)]  # noqa: PTH110
    if name.partition(".")[0] in _BUILT_IN or not paths:
        return False
    return _LIBRARY_FOLDERS.isdisjoint(paths[0].parts) and not paths[0].is_relative_to(Path(os.__file__).parent)
