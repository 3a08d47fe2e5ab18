"""A user's command as an option. Each word is text, or the absolute path of a file that the command depends on."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, TypeAlias

from modelbuild.base.mentions import phrase
from modelbuild.spec.kinds import Kind, Unfit

Command: TypeAlias = Sequence[str | Path]


def describe(command: Command) -> str:
    """Name the program and its files. Other words are left out, since they may hold a local path or a secret."""
    program, *arguments = command
    return " ".join([PureWindowsPath(program).name, *(word.name for word in arguments if isinstance(word, Path))])


def split_files(command: Command) -> tuple[list[str | None], tuple[Path, ...]]:
    """Return the words with None for each file, and the files. A step signs a file by its name and content alone."""
    words = [None if isinstance(word, Path) else word for word in command]
    return words, tuple(word for word in command if isinstance(word, Path))


def join_files(words: Sequence[str | None], files: Sequence[Path]) -> Command:
    """Undo `split_files`."""
    remaining = iter(files)
    return [next(remaining) if word is None else word for word in words]


def names_file(word: str | Path) -> bool:
    return os.path.isfile(word)  # noqa: PTH113 (pathlib raises for a word that is too long to be a name)


def _accept(value: Any) -> Command:
    if isinstance(value, str):
        raise Unfit(phrase(keywords=f"expected {COMMAND.description}", flags="a quotation mark is not closed"))
    if not (isinstance(value, list | tuple) and value and value[0]):
        raise Unfit
    if not all(isinstance(word, str | Path) and "\0" not in str(word) for word in value):
        raise Unfit
    return tuple(value)


def _read(text: str) -> Any:
    try:
        return tuple(Path(word).absolute() if names_file(word) else word for word in shlex.split(text))
    except ValueError:  # an open quotation mark
        return text


COMMAND = Kind('a command, as a list of words such as ["python", "run.py"]', _accept, _read, "COMMAND")
