"""The kinds of value that options take: how each is checked, and how it is written on a command line."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

from modelbuild.base.frozen import frozen_by_identity


class Unfit(Exception):
    """A value is not of its kind. A message, if there is one, says more than the kind's own description."""


@frozen_by_identity
class Kind:
    """A set of values. `accept` gives each one form, as JSON, so that equal meanings have equal signatures."""

    description: str  # completes "expected ..."
    accept: Callable[[Any], Any]
    read: Callable[[str], Any] = str  # from a flag's text to what `accept` takes
    metavar: str = "TEXT"
    typed: Callable[[Any], Any] = lambda value: value  # from that form to what a dataclass of options holds
    plain: Callable[[Any], Any] = lambda value: value  # and back


def nearest(word: object, known: Iterable[str]) -> str:
    """A sentence that offers the right spelling, or else all of them."""
    from difflib import get_close_matches

    names = list(known)
    if close := get_close_matches(str(word).lower(), names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"There are: {', '.join(names)}." if names else "There are none."


def _literal(text: str) -> Any:
    """JSON where the text is JSON, and else the text itself."""
    try:
        return json.loads(text)
    except ValueError:
        return text


def _require(holds: object) -> None:
    if not holds:
        raise Unfit


def _plain(value: Any) -> Any:
    """NumPy's arrays and scalars as Python's, with no import of NumPy."""
    return value.tolist() if hasattr(value, "tolist") else value


def _boolean(value: Any) -> bool:
    _require(isinstance(value, int) and value in (0, 1))
    return bool(value)


def _text(value: Any) -> str:
    _require(isinstance(value, str) and value)
    return str(value)


def _pattern(value: Any) -> str:
    try:
        return re.compile(_text(value)).pattern
    except re.error as error:
        raise Unfit(f"the text is not a regular expression: {error}") from None


def _tensor(value: Any) -> Any:
    value = _plain(value)
    if isinstance(value, list | tuple):
        return [_tensor(entry) for entry in value]
    _require(isinstance(value, int | float))
    return value


def _shape(value: Any) -> list[int | None]:
    sizes = _plain(value)
    _require(isinstance(sizes, list | tuple))
    if any(size is None or size == -1 for size in sizes[1:]):
        raise Unfit("only the first size, the batch, may be dynamic")
    return [None if size is None or size == -1 else integer(0).accept(size) for size in sizes]


def _read_shape(text: str) -> list[Any]:
    sizes = re.findall(r"[^,x\s\[\]()]+", text)
    return [None if size.lower() in ("none", "null", "n", "?") else _literal(size) for size in sizes]


def choice(*values: object) -> Kind:
    """One of a few values. A number stands for its text, so that `version=1.0` means `"1.0"`. So does a `Precision`."""
    by_text = {str(value).lower(): value for value in values}

    def plain(value: object) -> object:
        return value if value is None or isinstance(value, int) else str(value)

    def accept(value: Any) -> object:
        _require(str(value).lower() in by_text)
        return plain(by_text[str(value).lower()])

    description, metavar = " or ".join(repr(plain(value)) for value in values), "{" + ",".join(map(str, values)) + "}"
    return Kind(description, accept, str, metavar, lambda value: by_text.get(str(value).lower(), value), plain)


def integer(least: int, most: int | None = None) -> Kind:
    def accept(value: Any) -> int:
        whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
        _require(whole and not isinstance(value, bool) and least <= value and (most is None or value <= most))
        return int(value)

    bounds = f"of at least {least}" if most is None else f"from {least} to {most}"
    return Kind(f"a whole number {bounds}", accept, _literal, "N")


def number(least: float = -math.inf, most: float = math.inf) -> Kind:
    def accept(value: Any) -> float:
        _require(isinstance(value, Real) and not isinstance(value, bool))
        _require(math.isfinite(value) and least <= value <= most)
        return float(value)

    bounds = f" from {least} to {most}" if most < math.inf else f" of at least {least}" if least > -math.inf else ""
    return Kind(f"a number{bounds}", accept, _literal, "X")


def matching(pattern: str, description: str) -> Kind:
    def accept(value: Any) -> str:
        _require(re.fullmatch(pattern, _text(value)))
        return str(value)

    return Kind(description, accept)


def several(kind: Kind, description: str) -> Kind:
    """A list that is not empty, or one value for a list of one."""

    def accept(value: Any) -> list[Any]:
        value = _plain(value)
        values = value if isinstance(value, list | tuple) else [value]
        _require(values)
        return [kind.accept(entry) for entry in values]

    def read(text: str) -> Any:
        listed = _literal(text)
        return listed if isinstance(listed, list) else [kind.read(part.strip()) for part in text.split(",")]

    return Kind(description, accept, read, f"{kind.metavar},...")


def either(*kinds: Kind) -> Kind:
    """The first of the kinds that fits. A flag is JSON, or else written as for the last kind."""

    def accept(value: Any) -> Any:
        for kind in kinds[:-1]:
            try:
                return kind.accept(value)
            except Unfit:
                continue
        return kinds[-1].accept(value)

    def read(text: str) -> Any:
        value = _literal(text)
        return kinds[-1].read(text) if isinstance(value, str) else value

    return Kind(", or ".join(kind.description for kind in kinds), accept, read, kinds[-1].metavar)


def by_name(kind: Kind, description: str) -> Kind:
    """A dict from tensor names, whose order is kept."""

    def accept(value: Any) -> dict[str, Any]:
        _require(isinstance(value, Mapping))
        return {_text(name): _member(kind, name, entry) for name, entry in value.items()}

    return Kind(description, accept, lambda text: _read_pair(text, lambda _: kind), f"NAME={kind.metavar}")


def record(**fields: Kind) -> Kind:
    """A dict with any of the given keys."""

    def accept(value: Any) -> dict[str, Any]:
        _require(isinstance(value, Mapping))
        for key in value:
            if key not in fields:
                raise Unfit(f"there is no key {key!r}. {nearest(key, fields)}")
        return {key: _member(kind, key, value[key]) for key, kind in fields.items() if key in value}

    description = f"a dict with any of the keys {', '.join(fields)}"
    return Kind(description, accept, lambda text: _read_pair(text, lambda key: fields.get(key, TEXT)), "KEY=VALUE")


def _member(kind: Kind, key: str, value: Any) -> Any:
    try:
        return kind.accept(value)
    except Unfit as unfit:
        raise Unfit(f"for {key!r}, {str(unfit) or f'expected {kind.description}'}") from None


def _read_pair(text: str, kind_of: Callable[[str], Kind]) -> Any:
    """`key=value`, or a whole dict as JSON."""
    if text.lstrip().startswith("{") or "=" not in text:
        return _literal(text)
    key, _, value = text.rpartition("=")
    return {key: kind_of(key).read(value)}


BOOLEAN = Kind("True or False", _boolean, lambda text: _literal(text.lower()))
TEXT = Kind("text", _text)
NAME = Kind("a name", _text, metavar="NAME")
NAMES = several(NAME, "a list of names")
PATTERN = Kind("a regular expression, as text", _pattern, metavar="REGEX")
POSITIVE = integer(1)
SHAPE = Kind("a list of sizes, such as [1, 3, 224, 224]", _shape, _read_shape, "SIZES")
TENSOR = Kind("a number, or nested lists of numbers", _tensor, _literal, "VALUE")

# Only the driver can find a file, so `options.resolve` hands values of these two kinds to it.
PATH = Kind("a path", lambda path: path, metavar="PATH")
PATHS = Kind("a path or a list of paths", lambda paths: paths, lambda text: [text], "PATH")
