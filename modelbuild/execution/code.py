"""The code that a stage can reach, found by reading imports and never by running them."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from modelbuild.execution.digest_cache import DigestCache, stamp

PACKAGE = Path(__file__).parent.parent

_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+import[ \t]+(\([^)]*\)|.*)|import[ \t]+([\w.]+))", re.M)
_IMPORT_BY_NAME = re.compile(r"(?<!def )\bimport_(?:module|extra)\(\s*(?:f?\"([^\"]*)\")?")
_COMMENT = re.compile(r"#.*")
_MEMBER = re.compile(r"(\w+)(?:\s+as\s+\w+)?")
_BY_NAME = re.compile(r"modelbuild\.(frontends|targets)\.\*(.*)")


@dataclass(frozen=True)
class Reach:
    """What can bear on a stage's results."""

    modules: frozenset[str]
    files: frozenset[str]  # those modules and the data files beside them
    digest: str  # of those files
    foreign: frozenset[str]  # the top-level names that they import from outside modelbuild


class Code:
    """The sources of this package, as they were when this object was made."""

    def __init__(self, digest_cache: DigestCache) -> None:
        self._digest_cache = digest_cache
        self._summaries: dict[str, tuple[str, list[str]]] = {}
        self._files = {file: stamp(f"{PACKAGE}/{file}") for file in _package_files()}

    def has_changed(self, reach: Reach) -> bool:
        return any(stamp(f"{PACKAGE}/{file}") != self._files[file] for file in reach.files)

    def reach(self, root: str, folders: Sequence[str]) -> Reach:
        """From the module `root`. Where the code picks a frontend or a target by name, only `folders` count."""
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
        files = {file for name in modules for file in (self._modules[name], *self._data_files.get(name, ()))}
        listing = "".join(f"{file} {self._summary(file)[0]}\n" for file in sorted(files))
        digest = hashlib.sha256(listing.encode()).hexdigest()
        return Reach(frozenset(modules), frozenset(files), digest, frozenset(foreign))

    def _matching(self, pattern: str) -> list[str]:
        form = re.compile(".*".join(map(re.escape, pattern.split("*"))))
        return [name for name in self._modules if form.fullmatch(name)]

    def _summary(self, file: str) -> tuple[str, list[str]]:
        if file not in self._summaries:
            known = self._digest_cache.known(f"{PACKAGE}/{file}", self._files[file], "source")
            self._summaries[file] = known or self._digest_cache.fact(PACKAGE / file, "source", _summarize)
        return self._summaries[file]

    @cached_property
    def _modules(self) -> dict[str, str]:
        return {_module_name(file): file for file in self._files if file.endswith(".py")}

    @cached_property
    def _data_files(self) -> dict[str, list[str]]:
        """Schemas and templates, under the package that holds them."""
        data: dict[str, list[str]] = {}
        for file in self._files:
            if not file.endswith(".py"):
                package = _module_name(file.rpartition("/")[0])
                while package not in self._modules:
                    package = package.rpartition(".")[0]
                data.setdefault(package, []).append(file)
        return data


def _package_files() -> Iterator[str]:
    for parent, folders, names in os.walk(PACKAGE):
        folders[:] = [folder for folder in folders if folder != "__pycache__"]
        prefix = parent[len(str(PACKAGE)) + 1 :].replace(os.sep, "/")
        yield from (f"{prefix}/{name}".lstrip("/") for name in names if not name.startswith("."))


def _module_name(file: str) -> str:
    return f"modelbuild/{file}".removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _summarize(path: Path) -> tuple[str, list[str]]:
    """A file's digest, whichever line ends a checkout gave it, and the names that it may import."""
    content = path.read_bytes().replace(b"\r\n", b"\n")
    package = ".".join(("modelbuild", *path.parent.relative_to(PACKAGE).parts))
    names = imported_names(content.decode(), package) if path.suffix == ".py" else set()
    return hashlib.sha256(content).hexdigest(), sorted(names)


def imported_names(source: str, package: str) -> set[str]:
    """All that a module of `package` may import, anywhere in its text. `*` stands for what is chosen at run time.

    Parsing would be far slower. A test holds this to the parser's answer for every module.
    """
    source = _COMMENT.sub("", source)
    names = set()
    for origin, members, module in _IMPORT.findall(source):
        origin = _absolute(origin or module, package)
        names.add(origin)
        if origin.startswith("modelbuild"):
            names.update(f"{origin}.{member}" for member in _MEMBER.findall(members))
    for literal in _IMPORT_BY_NAME.findall(source):
        pattern = re.sub(r"\{[^}]*\}", "*", literal)
        names.add(_absolute(pattern, package) if pattern[:1] not in ("", "*") else f"{package}.*")
    return names


def _absolute(name: str, package: str) -> str:
    relative = name.lstrip(".")
    if relative == name:
        return name
    return f"{package.rsplit('.', len(name) - len(relative) - 1)[0]}.{relative}".rstrip(".")
