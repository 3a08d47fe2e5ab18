"""Sequences of named tensors that are kept in a file, so that memory does not grow with their length."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from numpy.lib import format as npy

from modelbuild.base.arrays import Arrays


def write_tensors(stream: IO[bytes], tensors: Arrays) -> None:
    """Appends one record: a line of names, then each tensor as an .npy file holds it."""
    stream.write(json.dumps(list(tensors)).encode() + b"\n")
    for tensor in tensors.values():
        npy.write_array(stream, tensor, allow_pickle=False)


def read_tensors(stream: IO[bytes]) -> Iterator[Arrays]:
    """Yields each record that `write_tensors` appended."""
    while names := stream.readline():
        yield {name: npy.read_array(stream) for name in json.loads(names)}


class Spool:
    """Writes records to `path` once, and reads them back on each pass."""

    def __init__(self, path: Path, records: Iterable[Arrays]) -> None:
        self._path = path
        with path.open("wb") as file:
            for record in records:
                write_tensors(file, record)

    def __iter__(self) -> Iterator[Arrays]:
        with self._path.open("rb") as file:
            yield from read_tensors(file)
