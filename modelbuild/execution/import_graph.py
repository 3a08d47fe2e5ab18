"""Which of this package's modules import which, found by reading them and never by running them."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

_IMPORT = re.compile(r"\n[ \t]*+(?:from[ \t]+([\w.]+)[ \t]+import[ \t]+(\([^)]*\)|.*)|import[ \t]+([\w.]+))")
_IMPORT_BY_NAME = re.compile(r"(?<!def )\bimport_(?:module|extra)\(\s*(?:f?\"([^\"]*)\")?")
_COMMENT = re.compile(r"#.*")
_MEMBER = re.compile(r"(\w+)(?:\s+as\s+\w+)?")
_BY_NAME = re.compile(r"modelbuild\.(frontends|targets)\.\*(.*)")


class ImportGraph:
    """`files` are all of the package's, relative to its folder."""

    def __init__(self, folder: Path, files: Sequence[str]) -> None:
        self._folder = folder
        self._summary = cache(self._summarize)
        self._modules = {_module_name(file): file for file in files if file.endswith(".py")}
        self._data_files: dict[str, list[str]] = {}  # schemas and templates, under the package that holds them
        for file in files:
            if not file.endswith(".py"):
                package = _package_name(file)
                while package not in self._modules:
                    package = package.rpartition(".")[0]
                self._data_files.setdefault(package, []).append(file)

    def reachable(self, root: str, folders: Sequence[str]) -> tuple[set[str], set[str]]:
        """Returns the modules that `root` can import, and the top-level names that they import from elsewhere."""
        modules: set[str] = set()
        foreign: set[str] = set()
        pending = [root]
        seen: set[str] = set()
        while pending:
            if (name := pending.pop()) in seen:
                continue
            seen.add(name)
            if not name.startswith("modelbuild."):  # the package's own __init__ serves users, and no stage
                foreign.add(name.partition(".")[0])
            elif "*" in name and (picked := _BY_NAME.fullmatch(name)):
                pending += [f"modelbuild.{folder}{picked[2]}" for folder in folders if folder.startswith(picked[1])]
            elif "*" in name:
                pending += self._matching(name)
            elif name in self._modules:
                modules.add(name)
                pending += [name.rpartition(".")[0], *self._summary(self._modules[name])[1]]
        return modules, foreign

    def files_of(self, modules: Iterable[str]) -> list[str]:
        """Lists the files of some modules, and the data files beside them."""
        return sorted(file for name in modules for file in (self._modules[name], *self._data_files.get(name, ())))

    def digest(self, files: Iterable[str]) -> str:
        return hashlib.sha256("".join(f"{file} {self._summary(file)[0]}\n" for file in files).encode()).hexdigest()

    def _matching(self, pattern: str) -> list[str]:
        form = re.compile(".*".join(map(re.escape, pattern.split("*"))))
        return [name for name in self._modules if form.fullmatch(name)]

    def _summarize(self, file: str) -> tuple[str, set[str]]:
        """A file's digest, whichever line ends a checkout gave it, and the names that it may import."""
        content = (self._folder / file).read_bytes().replace(b"\r\n", b"\n")
        names = imported_names(content.decode(), _package_name(file)) if file.endswith(".py") else set()
        return hashlib.sha256(content).hexdigest(), names


def _module_name(file: str) -> str:
    return f"modelbuild/{file}".removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _package_name(file: str) -> str:
    return f"modelbuild/{file}".rpartition("/")[0].replace("/", ".")


def imported_names(source: str, package: str) -> set[str]:
    """All that a module of `package` may import, anywhere in its text. `*` stands for what is chosen at run time.

    Parsing would be far slower. A test holds this to the parser's answer for every module.
    """
    source = _COMMENT.sub("", source)
    names = set()
    for origin, members, module in _IMPORT.findall(f"\n{source}"):
        origin = _absolute(origin or module, package)
        names.add(origin)
        if origin.startswith("modelbuild"):
            names.update(f"{origin}.{member}" for member in _MEMBER.findall(members))
    for literal in _IMPORT_BY_NAME.findall(source) if "import_" in source else ():
        pattern = re.sub(r"\{[^}]*\}", "*", literal)
        names.add(_absolute(pattern, package) if pattern[:1] not in ("", "*") else f"{package}.*")
    return names


def _absolute(name: str, package: str) -> str:
    relative = name.lstrip(".")
    if relative == name:
        return name
    return f"{package.rsplit('.', len(name) - len(relative) - 1)[0]}.{relative}".rstrip(".")
