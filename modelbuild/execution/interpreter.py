"""The Python that runs the stages, and the versions of its libraries, learnt without importing any."""

import json
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from modelbuild.base.errors import UsageError
from modelbuild.execution.digest_cache import Stamp, stamp
from modelbuild.plan.catalog import SOURCES

_PROBE = "import json, sys; print(json.dumps([sys.version_info >= (3, 11), sys.path]))"
_METADATA = re.compile(r"([^-]+)-([^-]+?)(?:-py.*)?\.(?:dist|egg)-info")
# The distributions behind an import, where they are not just the one of its name. Any other import is its own.
_DISTRIBUTIONS = {
    "PIL": "pillow",
    "google": "protobuf",
    "modelbuild": "",  # signed by its code, which a release may leave as it was
    "onnx": "onnx|onnx_weekly|protobuf|numpy|ml_dtypes",
    "onnxruntime": "onnxruntime(_(gpu|directml|openvino))?",
    "rich": "",  # it only draws on terminals
    "yaml": "pyyaml",
    **{name: pattern for spec in SOURCES.values() for name, pattern in spec.distributions.items()},
}


class _Installed(NamedTuple):
    version: str
    stamp: Stamp


class Interpreter:
    def __init__(self, executable: str, search_path: Sequence[str]) -> None:
        self.executable = executable
        # Without the project's own folder, where one called `tensorflow` or `keras` holds models and no library.
        self.search_path = [entry for entry in search_path if Path(entry).absolute() != Path.cwd()]
        self._folders = list(map(stamp, self.search_path))
        self._installed = _installed(self.search_path)

    @classmethod
    def current(cls) -> Self:
        return cls(sys.executable, sys.path)

    @classmethod
    def at(cls, executable: str) -> Self:
        import subprocess

        try:
            printed = subprocess.run([executable, "-c", _PROBE], capture_output=True, check=True).stdout
            recent, search_path = json.loads(printed.splitlines()[-1])
        except (OSError, subprocess.CalledProcessError, ValueError, LookupError) as error:
            reason = error.strerror if isinstance(error, OSError) else "the program did not answer as Python does"
            raise UsageError(f"MODELBUILD_PYTHON is {executable!r}, which cannot be run: {reason}") from None
        if not recent:
            raise UsageError(f"MODELBUILD_PYTHON is {executable!r}, which is older than Python 3.11")
        return cls(executable, search_path)

    def versions(self, imports: Iterable[str]) -> dict[str, str]:
        """The distributions behind some top-level imports, as they were installed when this object was made."""
        return {name: installed.version for name, installed in _behind(imports, self._installed).items()}

    def changed_library(self, imports: Iterable[str]) -> str | None:
        """One of those distributions that has since been installed, removed or installed again."""
        if self._folders == list(map(stamp, self.search_path)):  # an installer adds or removes a metadata folder
            return None
        then, now = _behind(imports, self._installed), _behind(imports, _installed(self.search_path))
        return next((name for name in (*then, *now) if then.get(name) != now.get(name)), None)


def _behind(imports: Iterable[str], installed: Mapping[str, _Installed]) -> dict[str, _Installed]:
    patterns = [_DISTRIBUTIONS.get(name, name.lower()) for name in sorted(set(imports) - sys.stdlib_module_names)]
    wanted = re.compile("|".join(patterns))
    return {name: distribution for name, distribution in installed.items() if wanted.fullmatch(name)}


def _installed(search_path: Sequence[str]) -> dict[str, _Installed]:
    """From the names of metadata folders, since importlib.metadata alone outlasts a build with nothing to do."""
    found: dict[str, _Installed] = {}
    for folder in reversed(search_path):
        with suppress(OSError):
            for name in sorted(entry.name for entry in os.scandir(folder) if entry.name.endswith("-info")):
                if match := _METADATA.fullmatch(name):
                    found[match[1].lower()] = _Installed(match[2], stamp(f"{folder}/{name}"))
    return dict(sorted(found.items()))
