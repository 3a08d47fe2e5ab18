"""Protobuf's text format, read with no schema, since every fork of Caffe has fields of its own."""

import json
from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf.text_format import ParseError, Tokenizer

from modelbuild.base import limits
from modelbuild.base.errors import ModelError

TextMessage: TypeAlias = dict[str, list[Any]]  # every field as if it were repeated

_CLOSERS = {"{": "}", "<": ">"}
_BOOLEANS = {"true": True, "True": True, "false": False, "False": False}


class Word(str):
    """Marks a member of an enum, which is written without quotes."""


def read(path: Path) -> TextMessage:
    text = path.read_text(encoding="utf-8-sig", errors="replace")  # comments come in every encoding
    try:
        return _message(Tokenizer(text.split("\n")), None, 0)
    except ParseError as error:
        place = f"line {error.GetLine()}, column {error.GetColumn()}"
        reason = str(error).rpartition("': ")[2].rpartition(" : ")[2][:200].rstrip(".")
        raise ModelError(f"{path.name} is not a valid prototxt at {place}: {reason}.") from None


def last(message: TextMessage, field: str, default: Any = None) -> Any:
    """Returns the value of a field that is not repeated."""
    return message[field][-1] if message.get(field) else default


def written(message: TextMessage) -> str:
    return "\n".join(f"{field}: {_written(value)}" for field, values in message.items() for value in values)


def _message(tokens: Any, closer: str | None, depth: int) -> TextMessage:
    if depth > limits.MAX_NESTING:
        raise tokens.ParseError(f"nesting goes past the limit of {limits.MAX_NESTING} levels")
    message: TextMessage = {}
    while not (tokens.TryConsume(closer) if closer else tokens.AtEnd()):
        if tokens.AtEnd():
            raise tokens.ParseErrorPreviousToken(f"the file ends before a {closer}")
        values = message.setdefault(tokens.ConsumeIdentifier(), [])
        if not tokens.TryConsume(":") and tokens.token not in (*_CLOSERS, "["):
            raise tokens.ParseError("Expected a colon")
        if tokens.TryConsume("["):
            while not tokens.TryConsume("]"):
                values.append(_value(tokens, depth))
                tokens.TryConsume(",")
        else:
            values.append(_value(tokens, depth))
        if not tokens.TryConsume(","):
            tokens.TryConsume(";")
    return message


def _value(tokens: Any, depth: int) -> Any:
    token = tokens.token
    if token in _CLOSERS:
        tokens.NextToken()
        return _message(tokens, _CLOSERS[token], depth + 1)
    if token.startswith(('"', "'")):
        return tokens.ConsumeString()
    if token.isidentifier() and token.lower() not in ("inf", "nan"):
        tokens.NextToken()
        return _BOOLEANS.get(token, Word(token))
    return tokens.ConsumeInteger() if token.lstrip("-").isdecimal() else tokens.ConsumeFloat()


def _written(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{\n{written(value)}\n}}"
    return value if isinstance(value, Word) else json.dumps(value, ensure_ascii=False)
