"""Command-line flags from the builders' option tables."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from modelbuild.base.errors import UsageError
from modelbuild.base.mentions import flag
from modelbuild.spec.kinds import BOOLEAN
from modelbuild.spec.options import Option, Table, resolve

_PREFIX = "option_"


def add(parser: argparse.ArgumentParser, title: str, table: Table) -> None:
    """A flag for each option. One that is on by default also gets its `--no-` form."""
    group = parser.add_argument_group(title)
    for name, option in table.items():
        collected: dict[str, Any] = {"dest": _PREFIX + name, "help": option.help.replace("%", "%%")}
        if option.kind is not BOOLEAN:
            group.add_argument(flag(name), action="append", metavar=option.kind.metavar, **collected)
        elif not option.default:
            group.add_argument(flag(name), action="append_const", const="true", **collected)
        if option.default is True:
            collected["help"] = f"turn off {name}"
            group.add_argument(flag(f"no_{name}"), action="append_const", const="false", **collected)


def given(arguments: argparse.Namespace) -> dict[str, list[str]]:
    """The texts of the flags that `add` made and the user gave, by option."""
    collected = vars(arguments).items()
    return {key.removeprefix(_PREFIX): texts for key, texts in collected if key.startswith(_PREFIX) and texts}


def options(arguments: argparse.Namespace, table: Table) -> dict[str, Any]:
    """Every option of the table, checked."""
    texts = given(arguments)
    if foreign := [flag(name) for name in texts if name not in table]:
        raise UsageError(f"{foreign[0]} is not an option of this target. --help says which targets have it.")
    return resolve(table, {name: _value(table[name], texts[name]) for name in texts}, locate)


def locate(value: str | Iterable[str]) -> list[Path]:
    return [Path(name).absolute() for name in ([value] if isinstance(value, str) else value)]


def _value(option: Option, texts: list[str]) -> Any:
    """A repeated flag adds to a list or a dict, and replaces anything else."""
    merged = None
    for value in map(option.kind.read, texts):
        if isinstance(merged, list) and isinstance(value, list):
            merged += value
        elif isinstance(merged, dict) and isinstance(value, dict):
            merged |= value
        else:
            merged = value
    return merged
