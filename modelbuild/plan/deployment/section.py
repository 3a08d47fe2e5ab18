"""A deployment file's YAML, read as people type it. Every error names the key at fault."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn, TypeVar

import yaml

from modelbuild.base.errors import ModelError
from modelbuild.base.frozen import frozen
from modelbuild.spec.kinds import nearest

T = TypeVar("T")

_TRUTHS = {"1": True, "true": True, "yes": True, "on": True, "0": False, "false": False, "no": False, "off": False}
_MERGE = "tag:yaml.org,2002:merge"


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text, so that a tensor called `on` or a checksum of digits stays what it is."""

    yaml_implicit_resolvers = {  # noqa: RUF012 - PyYAML's own way to configure a loader
        first: [(tag, form) for tag, form in resolvers if tag in (_MERGE, "tag:yaml.org,2002:null")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen and key.tag != _MERGE:
                raise ModelError(f"line {key.start_mark.line + 1}: {key.value!r} is given twice")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def parse(content: bytes) -> "Section":
    try:
        return Section.of("", yaml.load(content, _TextLoader))
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ModelError(f"{line}the file is not valid YAML: {error.problem}{_unseen_cause(content)}") from None
    except (yaml.YAMLError, RecursionError, ValueError, LookupError, AttributeError, TypeError):
        raise ModelError("the file is not valid YAML in UTF-8") from None


def _unseen_cause(content: bytes) -> str:
    """Text copied from a web page often has spaces that YAML takes for letters, and finds fault with only later."""
    before, found, _ = content.partition("\N{NO-BREAK SPACE}".encode())
    line = before.count(b"\n") + 1
    return f". Line {line} has a no-break space; replace it with a plain one." if found else ""


@frozen
class Section:
    """A mapping in the file, with its keys in lower case."""

    entries: Mapping[str, Any]
    places: Mapping[str, str]  # of each key, such as "models.face.runtime"
    place: str

    @classmethod
    def of(cls, place: str, content: object, *, keep_case: bool = False) -> "Section":
        if not isinstance(content, dict):
            raise ModelError(f"{place or 'the file'} must hold keys and values")
        keys = [str(key) if keep_case else str(key).strip().lower() for key in content]
        if len(set(keys)) < len(keys):
            raise ModelError(f"{place or 'the file'} has a key twice, in different letter case")
        entries = {key: value for key, value in zip(keys, content.values(), strict=True) if value not in (None, [])}
        return cls(entries, {key: f"{place}.{key}".lstrip(".") for key in entries}, place)

    def __contains__(self, key: str) -> bool:
        return key in self.entries

    def over(self, outer: "Section", keys: Iterable[str]) -> "Section":
        """This section, with those of `keys` that it lacks taken from the section around it."""
        inherited = {key: outer.entries[key] for key in keys if key in outer}
        return Section({**inherited, **self.entries}, {**outer.places, **self.places}, self.place)

    def fail(self, key: str, reason: str) -> NoReturn:
        raise ModelError(f"{self.places.get(key, f'{self.place}.{key}'.lstrip('.'))}: {reason}")

    def allow_only(self, keys: Iterable[str]) -> None:
        known = list(keys)
        for key in (key for key in self.entries if key not in known):
            self.fail(key, f"there is no such key here. {nearest(key, known)}")

    def section(self, key: str, *, keep_case: bool = False) -> "Section":
        return Section.of(self.places.get(key, key), self._required(key), keep_case=keep_case)

    def texts(self, key: str) -> list[str]:
        """A list, or one value for a list of one. An inner list, such as a shape, is joined by commas."""
        given = self._required(key)
        rows = [
            entry if isinstance(entry, list) else [entry] for entry in (given if isinstance(given, list) else [given])
        ]
        if not all(isinstance(cell, str) for row in rows for cell in row):
            self.fail(key, "found nested keys or lists, expected a value or a list of values")
        return [
            re.sub(r"\$\{(\w+)\}", lambda name: self._variable(key, name[1]), ",".join(row)).strip() for row in rows
        ]

    def text(self, key: str, default: str | None = None) -> str:
        texts = self.texts(key) if key in self or default is None else [default]
        if len(texts) != 1:
            self.fail(key, f"found {len(texts)} values, expected one")
        return texts[0]

    def choice(self, key: str, choices: Mapping[str, T], default: str | None = None) -> T:
        return self.chosen(key, self.text(key, default), choices)

    def chosen(self, key: str, text: str, choices: Mapping[str, T]) -> T:
        if text.lower() not in choices:
            self.fail(key, f"modelbuild cannot honour {text!r}. It takes {', '.join(choices)}.")
        return choices[text.lower()]

    def flag(self, key: str) -> bool:
        return self.choice(key, _TRUTHS, "0")

    def numbers(self, key: str, text: str, read: Callable[[str], T]) -> list[T]:
        try:
            return [read(word) for word in re.split(r"[\s,]+", text.strip(" ,")) if word]
        except ValueError:
            self.fail(key, f"{text!r} is not a list of {'whole ' * (read is int)}numbers")

    def _required(self, key: str) -> Any:
        if key not in self:
            self.fail(key, "this key is missing")
        return self.entries[key]

    def _variable(self, key: str, name: str) -> str:
        if name not in os.environ:
            self.fail(key, f"the environment variable {name} is not set")
        return os.environ[name]
