"""What users' Python files import, found by reading them and never by running them."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class Imports(NamedTuple):
    files: list[Path]  # the script, then the modules beside it that it can import
    libraries: set[str]  # the other top-level names


def is_script(path: Path) -> bool:
    return path.suffix.lower() == ".py"


def imports_of(script: Path, names_in: Callable[[Path], list[str]]) -> Imports:
    found = Imports([script], set())
    for file in found.files:  # which grows
        for name in names_in(file) if file.is_file() else ():
            beside = [script.with_name(f"{name}.py"), *sorted(script.with_name(name).rglob("*.py"))]
            if modules := list(filter(Path.is_file, beside)):
                found.files.extend(module for module in modules if module not in found.files)
            else:
                found.libraries.add(name)
    return found


def imported_names(file: Path) -> list[str]:
    import ast

    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError, RecursionError):
        return []  # the step that runs it will say where
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module and not node.level]
    return sorted({name.partition(".")[0] for name in names})
