"""Options, builders and commands in messages, spelt as the caller writes them.

A step runs in a worker and its notes are cached, so it cannot know who will read them. A *mention* therefore holds
every spelling, inside an ordinary string, and whatever shows the message picks one with `spoken`.
"""

import json
import re
import shlex
from collections.abc import Mapping
from enum import IntEnum
from typing import Any


class Language(IntEnum):
    """Says how the caller gives options."""

    KEYWORDS = 1  # in an SConstruct or in Python, and in the files that a build writes
    FLAGS = 2  # on the command line
    KEYS = 3  # in a deployment file


class Blank:
    """Stands for a part of a value that users must fill in."""

    def __init__(self, meaning: str) -> None:
        self._meaning = meaning

    def __repr__(self) -> str:
        return f"<{self._meaning}>"


# Unicode keeps these noncharacters for a program's own use, and `repr` escapes them in any name that a message quotes.
_START, _NEXT, _END = _MARKS = "\ufdd0\ufdd1\ufdd2"
_MENTION = _START + _NEXT.join([f"([^{_MARKS}]*)"] * len(Language)) + _END
_PLAIN_NAME = r"\w[\w./:@+-]*"

DEPLOYMENT_KEYS = {
    "check": "validation_threshold",
    "dsp_mode": "nnlib_graph_mode",
    "input_ranges": "input_ranges",
    "inputs": "input_shapes",
    "obfuscate": "obfuscate",
    "outputs": "output_tensors",
    "precision": "data_type",
    "ranges": "quantize_range_file",
    "runtime": "runtime",
    "samples": "validation_inputs_data",
    "winograd": "winograd",
}


def spoken(text: str, language: Language) -> str:
    """Returns a message with each of its mentions in one language. All other text stays as it is."""
    return re.sub(_MENTION, lambda spellings: spellings[language], text) if _START in text else text


def spoken_json(document: Any, language: Language) -> Any:
    """Returns a document with `spoken` applied to each string value in it."""
    if isinstance(document, Mapping):
        return {key: spoken_json(entry, language) for key, entry in document.items()}
    if isinstance(document, list | tuple):
        return [spoken_json(entry, language) for entry in document]
    return spoken(document, language) if isinstance(document, str) else document


def phrase(*, keywords: str, flags: str, keys: str | None = None) -> str:
    """Mentions something that each language words its own way. A deployment file gets `keywords` by default."""
    spellings = map(spoken, (keywords, flags, keywords if keys is None else keys), Language)
    escapes = {ord(mark): ascii(mark)[1:-1] for mark in _MARKS}
    return _START + _NEXT.join(spelling.translate(escapes) for spelling in spellings) + _END


def mention(option: str, value: object = None) -> str:
    """Mentions an option, with any value in a form that can be pasted."""
    keywords = f"`{option}`" if value is None else _as_keyword(option, value)
    keys = _as_key(option, value) or f"{keywords} (which has no key in a deployment file)"
    return phrase(keywords=keywords, flags=_as_flags(option, value), keys=keys)


def mention_builder(builder: str, **options: object) -> str:
    """Mentions a target's builder, with any options."""
    arguments = ", ".join(_as_keyword(*option) for option in options.items())
    keywords = f"env.{builder}({arguments})" if options else f"env.{builder}"
    flags = " ".join([f"--to {builder.lower()}", *(_as_flags(*option) for option in options.items())])
    return phrase(keywords=keywords, flags=flags, keys=f"{keywords} in an SConstruct")


def flag(option: str) -> str:
    """Returns an option's flag."""
    return f"--{option.replace('_', '-')}"


LOCKING = phrase(keywords="`scons lock-models`", flags="`modelbuild convert --write-lock`")


def _as_keyword(option: str, value: object) -> str:
    return f'{option}="{value}"' if _is_plain(value) else f"{option}={value!r}"


def _as_flags(option: str, value: object) -> str:
    if value is None or isinstance(value, bool):
        return flag(f"no_{option}" if value is False else option)
    if isinstance(value, Mapping) and all(map(_is_plain, value)):
        texts = [f"{name}={_listed(entry)}" for name, entry in value.items()]
    else:
        texts = [_listed(value)]
    return " ".join(f"{flag(option)} {shlex.quote(text)}" for text in texts)


def _as_key(option: str, value: object) -> str | None:
    """Leaves out a value that the key takes in another form."""
    if option not in DEPLOYMENT_KEYS or value is False:
        return None
    if option in ("outputs", "runtime") and value is not None:
        return f"`{DEPLOYMENT_KEYS[option]}: {value if _is_plain(value) else json.dumps(value, default=repr)}`"
    return f"`{DEPLOYMENT_KEYS[option]}`"


def _listed(value: object) -> str:
    """Writes a flag's value with commas, or as JSON where a name would be misread."""
    entries = value if isinstance(value, list | tuple) else [value]
    if isinstance(value, str) or all(_is_plain(entry) or not isinstance(entry, str | Mapping) for entry in entries):
        return ",".join(json.dumps(entry) if isinstance(entry, bool) else str(entry) for entry in entries)
    return json.dumps(value, default=repr)


def _is_plain(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(_PLAIN_NAME, value))
