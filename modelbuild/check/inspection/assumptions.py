"""What to assume for the inputs that a model leaves open, so that its costs can be counted."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from modelbuild.frontends.binding import Binding
from modelbuild.frontends.request import Request
from modelbuild.frontends.source import SourceModel
from modelbuild.graph import Builder

Assumed: TypeAlias = Mapping[str, Mapping[str, Any]]  # entries to add to the options `inputs` and `constants`

_CACHE_LENGTH = re.compile(r"past\w*", re.IGNORECASE)  # 0 at the first step, which fits every other length
_SWITCHES = {"bool": False, "int32": 1, "int64": 1}  # as `is_training` and `sequence_length` are, for one inference


class _Guess(NamedTuple):
    side: int  # of an image
    channels: int
    length: int  # of anything else


# The usual sizes; powers of two, for a net that halves its image; and small ones, as for a line of text or one step.
_GUESSES = (_Guess(224, 3, 128), _Guess(256, 3, 64), _Guess(48, 3, 1), _Guess(32, 1, 16))


def switches(model: SourceModel, request: Request) -> dict[str, Any]:
    """Returns a value for each input that may steer control flow: a scalar flag or count that the user left alone."""
    named = set(map(model.find, (*request.inputs, *request.constants, *request.state)))
    declared = {name: model.declared(name) for name in model.inputs() if name not in named}
    return {name: _SWITCHES[one.element] for name, one in declared.items() if one.element in _SWITCHES and not one.dims}


def shapes(
    model: SourceModel, request: Request, unbound: Collection[str], *, channels_last: bool
) -> Iterator[dict[str, list[int]]]:
    """Yields shapes for the `unbound` inputs, the likeliest first. Floats of unknown rank are taken for an image."""
    binding = Binding(Builder(), model, request.settled(model), 1)
    declared = {name: model.declared(name) for name in unbound}
    image = {name: (1, None, None, None) for name, one in declared.items() if one.element.startswith("float")}
    dims = {name: image.get(name, ()) if one.dims is None else one.dims for name, one in declared.items()}
    known = {name: sizes for name in unbound if None in (sizes := binding.sizes(dims[name]))}
    for guess in _GUESSES if known else ():
        yield {
            name: [
                _size(guess, str(symbol), axis, len(sizes), channels_last) if size is None else size
                for axis, (symbol, size) in enumerate(zip(dims[name], sizes, strict=True))
            ]
            for name, sizes in known.items()
        }


def _size(guess: _Guess, symbol: str, axis: int, rank: int, channels_last: bool) -> int:
    if _CACHE_LENGTH.fullmatch(symbol):
        return 0
    if rank != 4 or re.search("(?i)seq|len", symbol):
        return guess.length
    is_side = re.fullmatch("(?i)h|w|.*(height|width).*", symbol) or axis != (3 if channels_last else 1)
    return guess.side if is_side else guess.channels
