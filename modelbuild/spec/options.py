"""Tables of options, and checking a call against one."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, fields
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from modelbuild.base.errors import UsageError
from modelbuild.base.frozen import frozen
from modelbuild.base.mentions import flag, mention, phrase
from modelbuild.spec.kinds import PATH, PATHS, Kind, Unfit, nearest


@frozen
class Option:
    """A builder's keyword, which is also a flag of `modelbuild convert`."""

    kind: Kind
    help: str
    default: Any = None


Table: TypeAlias = Mapping[str, Option]
Values: TypeAlias = Mapping[str, Any]
Locate: TypeAlias = Callable[[Any], Sequence[Path]]  # the absolute paths that a value names; raises Unfit


def option(default: Any, kind: Kind, help: str) -> Any:
    """Declares a field of a dataclass of options."""
    return field(default=default, metadata={"option": Option(kind, help, kind.plain(default))})


@cache
def table_of(options: Any) -> Table:
    """Returns the table of a dataclass whose fields were made by `option`."""
    return {each.name: each.metadata["option"] for each in fields(options)}


def resolve(table: Table, given: Values, locate: Locate) -> dict[str, Any]:
    """Every option of the table, checked and in its one form. `None` asks for the default."""
    for name in given:
        if name not in table:
            raise UsageError(f"there is no option {name!r}. {nearest(name, table)}")
    return {
        name: option.default if given.get(name) is None else _accepted(name, option.kind, given[name], locate)
        for name, option in table.items()
    }


def pick(table: Table, options: Values) -> dict[str, Any]:
    """The options that belong to one table."""
    return {name: options[name] for name in table}


def _accepted(name: str, kind: Kind, value: Any, locate: Locate) -> Any:
    try:
        if kind not in (PATH, PATHS):
            return kind.accept(value)
        paths = tuple(locate(value))
        if not paths:
            raise Unfit("the list is empty, expected at least one file")
        if kind is PATH and len(paths) > 1:
            raise Unfit
        return paths[0] if kind is PATH else paths
    except Unfit as unfit:
        reason = str(unfit) or f"expected {kind.description}"
        found, form = reprlib.repr(value), f". Write it as {flag(name)} {kind.metavar}" * ("=" in kind.metavar)
        keywords, flags = f"{name}={found}: {reason}", f"{flag(name)} {found}: {reason.rstrip('.')}{form}"
        raise UsageError(phrase(keywords=keywords, flags=flags, keys=f"{mention(name)} is {found}: {reason}")) from None
